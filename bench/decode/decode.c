/* How near one-row decoding comes to the memory's bandwidth: a chain of linear layers far larger than any cache,
 * taking turns with a plain read of as many bytes as its weights and scales hold. One thread does both. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "backends/cpu/vector/vector.h"
#include "ir/formulas.h"
#include "runtime/evaluator.h"

enum { WIDTH = 4096, LAYERS = 24, TURNS = 21, UNROLLED = 4 };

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
        hx_emit_node(&b, &(hx_node_spec){HX_OP_LINEAR, (hx_value *[]){x[0], weight}, 2, NULL, quants}, x);
    }
    hx_add_output(&b, x[0]);
    *out_bytes = LAYERS * ((size_t)WIDTH * WIDTH * (size_t)s.bits / 8 + scale_count * sizeof(float));
    return hx_builder_finish(&b, out_graph);
}

/* Unlike the time of day, this leaves out the turns of other programs. */
static double processor_ms(void) { return 1000.0 * (double)clock() / CLOCKS_PER_SEC; }

static double time_read(const float *memory, size_t count) {
    double start_ms = processor_ms();
    hx_bits seen = {0};
    for (size_t i = 0; i + UNROLLED * HX_LANES <= count; i += UNROLLED * HX_LANES) {
        HX_UNROLL for (int v = 0; v < UNROLLED; v++) seen |= (hx_bits)hx_load(memory + i + v * HX_LANES);
    }
    volatile float used = hx_sum_lanes((hx_floats)seen);
    (void)used;
    return processor_ms() - start_ms;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double times[TURNS]) {
    qsort(times, TURNS, sizeof *times, compare_times);
    return times[TURNS / 2];
}

static hx_status print_row(scheme s, hx_evaluator *evaluator, size_t bytes, hx_error *error) {
    float *plain = hx_alloc(NULL, bytes, 1);
    if (!plain) return hx_fail_memory(error);
    memset(plain, 1, bytes);
    memset(evaluator->inputs[0], 0, sizeof(float[WIDTH]));
    double chain_ms[TURNS], read_ms[TURNS];
    hx_status status = HX_OK;
    for (int turn = 0; turn < TURNS && status == HX_OK; turn++) {
        double start_ms = processor_ms();
        status = hx_evaluator_run(evaluator, NULL, NULL, error);
        chain_ms[turn] = processor_ms() - start_ms;
        read_ms[turn] = time_read(plain, bytes / sizeof *plain);
    }
    hx_free(NULL, plain);
    HX_TRY(status);
    double mb = (double)bytes / 1e6, chain = median(chain_ms), read = median(read_ms);
    printf("| %s | %.0f | %.1f | %.1f | %.1f | %.0f%% |\n", s.name, mb, chain, mb / chain, mb / read,
           100 * read / chain);
    return HX_OK;
}

static hx_status measure(scheme s, hx_error *error) {
    hx_ir ir = {0};
    hx_graph *graph = NULL;
    hx_evaluator evaluator = {0};
    size_t bytes = 0;
    hx_status status = build_chain(&ir, s, &graph, &bytes, error);
    if (status == HX_OK) status = hx_evaluator_init(&evaluator, graph, NULL, 1, error);
    if (status == HX_OK) status = print_row(s, &evaluator, bytes, error);
    hx_evaluator_free(&evaluator);
    hx_graph_destroy(graph);
    hx_ir_free(&ir);
    return status;
}

int main(void) {
    static const scheme schemes[] = {{"w8a8", HX_U8, 8, 0},
                                     {"w8a16", HX_U16, 8, 0},
                                     {"w4a16, per channel", HX_U16, 4, 0},
                                     {"w4a16, blocks of 32", HX_U16, 4, 32}};
    puts("| precision | MB | median ms | GB/s | a plain read's GB/s | share |\n| --- | --- | --- | --- | --- | --- |");
    for (size_t i = 0; i < HX_COUNT(schemes); i++) {
        hx_error error;
        if (measure(schemes[i], &error) == HX_OK) continue;
        (void)fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    return 0;
}
