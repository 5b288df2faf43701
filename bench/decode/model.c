#include <string.h>

#include "bench.h"
#include "ir/cache.h"
#include "runtime/program.h"

typedef struct decoder {
    hx_arena arena;
    hx_session *session;
    size_t decode;
    hx_output *logits;
    int64_t first, end;                  /* the positions that are decoded */
    size_t weight_bytes, position_bytes; /* the latter for each position of the cache */
} decoder;

/* Counts the weights of the layers, and the keys and values. Biases, norms, one row of the embedding and all
 * activations are left out, which counts against the step. */
static void count_bytes(decoder *d, const hx_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (node->op == HX_OP_LINEAR && hx_is_constant(node->in[1])) d->weight_bytes += bench_weight_bytes(node->in[1]);
    }
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_node *write = hx_cache_write(&graph->variables[i]);
        if (!write) continue;
        d->end = hx_dim(write->in[0], write->attr.index.axis);
        d->position_bytes += hx_bytes(graph->variables[i].value) / (size_t)d->end;
    }
}

static hx_status decode(void *user, int turn, size_t *out_bytes, hx_error *error) {
    decoder *d = user;
    int64_t token = turn, position = d->first + turn % (d->end - d->first);
    *out_bytes = d->weight_bytes + d->position_bytes * (size_t)position;
    hx_input inputs[] = {{&token, sizeof token}, {&position, sizeof position}};
    return hx_session_run(d->session, d->decode, inputs, HX_COUNT(inputs), d->logits, 1, error);
}

static hx_status prefill(decoder *d, hx_program *program, hx_error *error) {
    size_t method;
    HX_TRY(hx_program_find_method(program, "prefill", &method, error));
    const hx_graph *graph = program->methods[method].graph;
    d->first = graph->input_count ? hx_count(graph->inputs[0]) : 0;
    if (d->first >= d->end || hx_program_engine(program) != HX_ENGINE_CPU)
        return hx_fail(error, HX_BAD_ARGUMENT, "the program must be for the CPU, with a cache longer than its prefill");
    int64_t *numbers = HX_NEW(&d->arena, int64_t, (size_t)d->first);
    if (!numbers) return hx_fail_memory(error);
    for (int64_t i = 0; i < d->first; i++) numbers[i] = i;
    hx_input both = {numbers, (size_t)d->first * sizeof *numbers};
    return hx_session_run(d->session, method, (hx_input[]){both, both}, 2, &(hx_output){0}, 1, error);
}

static hx_status race(decoder *d, hx_program *program, const char *name, hx_error *error) {
    HX_TRY(hx_program_find_method(program, "decode", &d->decode, error));
    HX_TRY(hx_session_create(program, &(hx_session_options){sizeof(hx_session_options), 1}, &d->session, error));
    count_bytes(d, program->methods[d->decode].graph);
    d->logits = hx_outputs_for(&d->arena, program->methods[d->decode].graph);
    if (!d->logits) return hx_fail_memory(error);
    HX_TRY(prefill(d, program, error));
    return bench_race(&(bench_job){name, d->weight_bytes + d->position_bytes * (size_t)d->end, decode, d}, error);
}

hx_status bench_model(const char *path, hx_error *error) {
    hx_program *program;
    HX_TRY(hx_program_load_file(path, NULL, &program, error));
    decoder d = {0};
    const char *slash = strrchr(path, '/');
    hx_status status = race(&d, program, slash ? slash + 1 : path, error);
    hx_session_destroy(d.session);
    hx_arena_free(&d.arena);
    hx_program_destroy(program);
    return status;
}
