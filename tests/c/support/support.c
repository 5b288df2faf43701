#include "support/support.h"

#include <math.h>

#include "base/sqnr.h"

void test_begin(test_context *t, uint64_t seed) {
    *t = (test_context){.ir.fold = hx_reference_fold, .random_state = seed};
}

void test_end(test_context *t) { hx_ir_free(&t->ir); }

static uint64_t random_bits(test_context *t) {
    t->random_state = hx_hash(&t->random_state, sizeof t->random_state, 1);
    return t->random_state;
}

int64_t test_random_int(test_context *t, int64_t lowest, int64_t highest) {
    return lowest + (int64_t)(random_bits(t) % (uint64_t)(highest - lowest + 1));
}

float test_random_real(test_context *t, float lowest, float highest) {
    return lowest + (highest - lowest) * (float)(random_bits(t) >> 40) * 0x1p-24f;
}

static void *allocate(test_context *t, size_t count, size_t size) {
    void *memory = hx_arena_alloc(&t->ir.arena, count, size);
    assert_non_null(memory);
    return memory;
}

static void fill_randomly(test_context *t, const hx_type *type, void *data) {
    int64_t lowest = 0, highest = type->dtype == HX_BOOL ? 1 : 3;
    if (type->quant) hx_quant_limits(type->quant, &lowest, &highest);
    for (size_t i = 0, count = (size_t)hx_shape_count(&type->shape); i < count; i++) {
        if (hx_dtype_is_float(type->dtype))
            hx_store_real(type->dtype, data, i, test_random_real(t, -1, 1));
        else
            hx_store_int(type->dtype, data, i, test_random_int(t, lowest, highest));
    }
}

void *test_random_data(test_context *t, const hx_type *type) {
    void *data = allocate(t, 1, hx_type_bytes(type));
    fill_randomly(t, type, data);
    return data;
}

hx_builder *test_build(test_context *t) {
    hx_builder_init(&t->builder, &t->ir, &t->error);
    return &t->builder;
}

hx_value *test_input(test_context *t, hx_dtype dtype, hx_shape shape) {
    const char *name = hx_arena_printf(&t->ir.arena, "x%zu", t->builder.inputs.count);
    return hx_add_input(&t->builder, name, (hx_type){dtype, shape});
}

hx_value *test_random_constant(test_context *t, hx_shape shape) {
    void *data;
    hx_value *constant = hx_new_constant(&t->builder, (hx_type){HX_F32, shape}, &data);
    if (data) fill_randomly(t, &constant->type, data);
    return constant;
}

hx_graph *test_finish(test_context *t, hx_value *output) {
    hx_graph *graph;
    if (output) hx_add_output(&t->builder, output);
    EXPECT_OK(t, hx_builder_finish(&t->builder, &graph));
    EXPECT_OK(t, hx_graph_verify(graph, &t->error));
    return graph;
}

void **test_random_inputs(test_context *t, const hx_graph *graph) {
    void **buffers = (void **)allocate(t, graph->input_count, sizeof *buffers);
    for (size_t i = 0; i < graph->input_count; i++) buffers[i] = test_random_data(t, &graph->inputs[i]->type);
    return buffers;
}

void **test_output_buffers(test_context *t, const hx_graph *graph) {
    void **buffers = (void **)allocate(t, graph->output_count, sizeof *buffers);
    for (size_t i = 0; i < graph->output_count; i++) buffers[i] = allocate(t, 1, hx_bytes(graph->outputs[i]));
    return buffers;
}

void **test_run_reference(test_context *t, const hx_graph *graph, void *const *inputs) {
    void **outputs = test_output_buffers(t, graph);
    hx_reference_call call = {.inputs = (const void *const *)inputs, .outputs = outputs};
    EXPECT_OK(t, hx_reference_run(graph, &call, &t->error));
    return outputs;
}

double test_sqnr_db(const hx_type *type, const void *expected, const void *actual) {
    size_t count = (size_t)hx_shape_count(&type->shape);
    hx_sqnr sqnr = {0};
    if (!type->quant) {
        hx_sqnr_add(&sqnr, type->dtype, expected, actual, count);
        return hx_sqnr_db(&sqnr);
    }
    float *reals = hx_alloc(NULL, 2 * count, sizeof *reals);
    assert_non_null(reals);
    hx_dequantize_data(type, expected, reals);
    hx_dequantize_data(type, actual, reals + count);
    hx_sqnr_add(&sqnr, HX_F32, reals, reals + count, count);
    hx_free(NULL, reals);
    return hx_sqnr_db(&sqnr);
}

void test_expect_outputs(const hx_graph *graph, void *const *expected, void *const *actual, double min_db) {
    for (size_t i = 0; i < graph->output_count; i++) {
        const hx_value *output = graph->outputs[i];
        double db = test_sqnr_db(&output->type, expected[i], actual[i]);
        if (db < min_db)
            fail_msg("output %zu, %s from %s, has %.1f dB and needs %.1f", i, hx_type_text(&output->type).text,
                     output->producer ? hx_op_name(output->producer->op) : "no node", db, min_db);
    }
}

void test_expect_same_results(test_context *t, const hx_graph *expected, const hx_graph *actual, double min_db) {
    void **inputs = test_random_inputs(t, expected);
    test_expect_outputs(expected, test_run_reference(t, expected, inputs), test_run_reference(t, actual, inputs),
                        min_db);
}

size_t test_count_op(const hx_graph *graph, hx_op op) {
    size_t count = 0;
    for (size_t i = 0; i < graph->node_count; i++) count += graph->nodes[i]->op == op;
    return count;
}
