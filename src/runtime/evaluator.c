#include "runtime/evaluator.h"

#include <string.h>

static void **buffers_for(hx_arena *arena, hx_value *const *values, size_t count) {
    void **buffers = HX_NEW(arena, void *, count);
    for (size_t i = 0; buffers && i < count; i++) {
        buffers[i] = hx_arena_alloc(arena, 1, hx_bytes(values[i]));
        if (!buffers[i]) return NULL;
    }
    return buffers;
}

hx_status hx_evaluator_init(hx_evaluator *evaluator, const hx_graph *graph, const hx_cpu_options *options, int threads,
                            hx_error *error) {
    const hx_host *host = hx_graph_host(graph);
    *evaluator = (hx_evaluator){.graph = graph, .buffers.host = host};
    HX_TRY(hx_cpu_plan_create(graph, options, &evaluator->plan, error));
    HX_TRY(hx_cpu_pool_create(host, threads, &evaluator->pool, error));
    evaluator->arena = hx_alloc(host, 1, hx_cpu_arena_bytes(evaluator->plan, hx_cpu_pool_threads(evaluator->pool)));

    hx_value **variables = HX_NEW(&evaluator->buffers, hx_value *, graph->variable_count);
    if (!variables) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->variable_count; i++) variables[i] = graph->variables[i].value;
    evaluator->inputs = buffers_for(&evaluator->buffers, graph->inputs, graph->input_count);
    evaluator->outputs = buffers_for(&evaluator->buffers, graph->outputs, graph->output_count);
    evaluator->variables = buffers_for(&evaluator->buffers, variables, graph->variable_count);
    if (!evaluator->arena || !evaluator->inputs || !evaluator->outputs || !evaluator->variables)
        return hx_fail_memory(error);
    hx_evaluator_reset(evaluator);
    return HX_OK;
}

hx_status hx_evaluator_run(hx_evaluator *evaluator, hx_observe_fn *observe, void *user, hx_error *error) {
    hx_cpu_call call = {.pool = evaluator->pool,
                        .arena = evaluator->arena,
                        .inputs = (const void *const *)evaluator->inputs,
                        .outputs = evaluator->outputs,
                        .variables = evaluator->variables,
                        .observe = observe,
                        .user = user};
    return hx_cpu_run(evaluator->plan, &call, error);
}

void hx_evaluator_reset(hx_evaluator *evaluator) {
    for (size_t i = 0; i < evaluator->graph->variable_count; i++) {
        const hx_value *variable = evaluator->graph->variables[i].value;
        memcpy(evaluator->variables[i], variable->data, hx_bytes(variable));
    }
}

void hx_evaluator_free(hx_evaluator *evaluator) {
    if (evaluator->pool) hx_cpu_pool_destroy(evaluator->pool);
    if (evaluator->plan) hx_cpu_plan_destroy(evaluator->plan);
    hx_free(evaluator->buffers.host, evaluator->arena);
    hx_arena_free(&evaluator->buffers);
    *evaluator = (hx_evaluator){0};
}
