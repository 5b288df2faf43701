#include <string.h>

#include "bench.h"
#include "ir/formulas.h"
#include "runtime/evaluator.h"

enum { WIDTH = 4096, LAYERS = 24 };

typedef struct scheme {
    const char *name;
    hx_dtype activations;
    int bits;
    int64_t block;
} scheme;

static hx_status build_chain(hx_ir *ir, scheme s, hx_graph **out_graph, size_t *out_bytes, hx_error *error) {
    size_t scale_count = s.block ? (size_t)(WIDTH / s.block) * WIDTH : WIDTH;
    float *scales = HX_NEW(&ir->arena, float, scale_count);
    hx_quant *quants = HX_NEW(&ir->arena, hx_quant, 2);
    if (!scales || !quants) return hx_fail_memory(error);
    for (size_t i = 0; i < scale_count; i++) scales[i] = 0x1p-9F;
    int bits = 8 * (int)hx_dtype_size(s.activations);
    quants[0] = (hx_quant){s.activations, bits, -1, 0, 1 << (bits - 1), 1, scales};
    quants[1] = (hx_quant){HX_I8, s.bits, 0, s.block, 0, scale_count, scales};

    hx_builder b;
    hx_builder_init(&b, ir, error);
    hx_value *x[HX_MAX_RESULTS] = {hx_encode(&b, hx_add_input(&b, "x", (hx_type){HX_F32, HX_SHAPE(1, WIDTH)}), quants)};
    for (int layer = 0; layer < LAYERS; layer++) {
        void *data;
        hx_value *weight = hx_new_constant(&b, (hx_type){HX_I8, HX_SHAPE(WIDTH, WIDTH), &quants[1]}, &data);
        if (data) memset(data, 1, hx_bytes(weight));
        *out_bytes += bench_weight_bytes(weight);
        hx_emit_node(&b, &(hx_node_spec){HX_OP_LINEAR, (hx_value *[]){x[0], weight}, 2, NULL, quants}, x);
    }
    hx_add_output(&b, x[0]);
    return hx_builder_finish(&b, out_graph);
}

typedef struct chain {
    hx_evaluator evaluator;
    size_t bytes;
} chain;

static hx_status run_chain(void *user, int turn, size_t *out_bytes, hx_error *error) {
    (void)turn;
    chain *c = user;
    *out_bytes = c->bytes;
    return hx_evaluator_run(&c->evaluator, NULL, NULL, error);
}

static hx_status measure(scheme s, hx_error *error) {
    hx_ir ir = {0};
    hx_graph *graph = NULL;
    chain c = {0};
    hx_status status = build_chain(&ir, s, &graph, &c.bytes, error);
    if (status == HX_OK) status = hx_evaluator_init(&c.evaluator, graph, NULL, 1, error);
    if (status == HX_OK) status = bench_race(&(bench_job){s.name, c.bytes, run_chain, &c}, error);
    hx_evaluator_free(&c.evaluator);
    hx_graph_destroy(graph);
    hx_ir_free(&ir);
    return status;
}

hx_status bench_layers(hx_error *error) {
    static const scheme schemes[] = {{"w8a8", HX_U8, 8, 0},
                                     {"w8a16", HX_U16, 8, 0},
                                     {"w4a16, per channel", HX_U16, 4, 0},
                                     {"w4a16, blocks of 32", HX_U16, 4, 32}};
    for (size_t i = 0; i < HX_COUNT(schemes); i++) HX_TRY(measure(schemes[i], error));
    return HX_OK;
}
