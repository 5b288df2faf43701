#include "runtime/evaluator.h"

/* A graph with more bytes of float weights than this reads them in place, since a packed copy would be too large. */
#define MOST_PACKED_BYTES ((size_t)1 << 30)

static size_t float_constant_bytes(const hx_graph *graph) {
    size_t bytes = 0;
    for (size_t i = 0; i < graph->value_count; i++)
        if (hx_is_constant(graph->values[i]) && hx_has_float_dtype(graph->values[i]))
            bytes += hx_bytes(graph->values[i]);
    return bytes;
}

hx_status hx_evaluator_init(hx_evaluator *evaluator, const hx_graph *graph, const hx_cpu_options *options, int threads,
                            hx_error *error) {
    const hx_host *host = hx_graph_host(graph);
    *evaluator = (hx_evaluator){.graph = graph, .buffers.host = host};
    hx_cpu_options chosen = options ? *options : (hx_cpu_options){0};
    chosen.maps_weights |= float_constant_bytes(graph) > MOST_PACKED_BYTES;
    HX_TRY(hx_cpu_plan_create(graph, &chosen, &evaluator->plan, error));
    HX_TRY(hx_cpu_pool_create(host, threads, &evaluator->pool, error));
    evaluator->arena = hx_alloc(host, 1, hx_cpu_arena_bytes(evaluator->plan, hx_cpu_pool_threads(evaluator->pool)));

    evaluator->inputs = hx_buffers_for(&evaluator->buffers, graph->inputs, graph->input_count);
    evaluator->outputs = hx_buffers_for(&evaluator->buffers, graph->outputs, graph->output_count);
    evaluator->variables = hx_variable_buffers(&evaluator->buffers, graph);
    if (!evaluator->arena || !evaluator->inputs || !evaluator->outputs || !evaluator->variables)
        return hx_fail_memory(error);
    return HX_OK;
}

hx_status hx_evaluator_run(hx_evaluator *evaluator, hx_observe_fn *observe, void *user, hx_error *error) {
    hx_cpu_call call = {.pool = evaluator->pool,
                        .arena = evaluator->arena,
                        .inputs = (const void *const *)evaluator->inputs,
                        .outputs = evaluator->outputs,
                        .variables = evaluator->variables,
                        .run_opaque = evaluator->run_partition,
                        .opaque_user = evaluator->partition_user,
                        .observe = observe,
                        .user = user};
    return hx_cpu_run(evaluator->plan, &call, error);
}

void hx_evaluator_free(hx_evaluator *evaluator) {
    if (evaluator->pool) hx_cpu_pool_destroy(evaluator->pool);
    if (evaluator->plan) hx_cpu_plan_destroy(evaluator->plan);
    hx_free(evaluator->buffers.host, evaluator->arena);
    hx_arena_free(&evaluator->buffers);
    *evaluator = (hx_evaluator){0};
}
