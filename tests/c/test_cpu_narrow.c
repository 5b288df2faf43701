/* Layers whose weights are held in 16 bits, with and without the processor's bfloat16 instructions. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/isa.h"
#include "ir/constant.h"
#include "support/cpu_check.h"

static hx_value *narrow_weight(test_context *t, hx_dtype dtype, hx_shape shape) {
    hx_type type = {dtype, shape};
    hx_blob *blob = hx_blob_create(NULL, hx_type_bytes(&type));
    assert_non_null(blob);
    memcpy(blob->data, test_random_data(t, &type), hx_type_bytes(&type));
    hx_value *weight = hx_add_narrow_constant(&t->builder, NULL, shape, dtype, blob->data, blob);
    hx_blob_release(blob);
    return weight;
}

/* Odd trials are convolutions, and even ones linear layers. Some have a bias, and some an epilogue. */
static hx_graph *random_layer(test_context *t, int trial, hx_dtype dtype, bool meets_bfloat16) {
    hx_builder *b = test_build(t);
    int64_t depth = test_random_int(t, 16, 50), columns = test_random_int(t, 1, 140), side = 1 + trial / 2 % 3;
    bool convolves = trial % 2;
    if (trial == 10) depth = 9000, columns = 20; /* several blocks of depth and of rows */
    hx_value *in[] = {
        test_input(t, HX_F32, convolves ? HX_SHAPE(1, 8, 11, depth) : HX_SHAPE(trial % 8 ? 2 * trial - 1 : 1, depth)),
        narrow_weight(t, dtype, convolves ? HX_SHAPE(columns, side, side, depth) : HX_SHAPE(columns, depth)),
        test_random_constant(t, HX_SHAPE(columns))};
    in[1]->meets_bfloat16 = meets_bfloat16;
    int64_t stride = 1 + trial / 6 % 3, pad = side / 2;
    hx_attr attr = {.window = {.stride = {stride, stride}, .dilation = {1, 1}, .groups = 1}};
    attr.window.pad_before[0] = attr.window.pad_after[1] = pad;
    hx_value *y = hx_emit(b, convolves ? HX_OP_CONV : HX_OP_LINEAR, in, trial % 3 ? 3 : 2, convolves ? &attr : NULL);
    assert_true(hx_is_narrow(y->producer->in[1]));
    if (trial % 5 == 1) y = hx_clamp(b, hx_add(b, y, test_input(t, HX_F32, y->type.shape)), -1, 2);
    return test_finish(t, y);
}

GRAPH_TEST(narrow_weights_compute_in_float32) {
    hx_builder_discard(b);
    for (int trial = 0; trial < 18; trial++) {
        test_check_cpu(t, random_layer(t, trial, HX_F16, false), NULL, 100);
        /* A plan that did not ask for bfloat16 instructions ignores the mark. */
        test_check_cpu(t, random_layer(t, trial, HX_BF16, trial % 4 < 2), NULL, 100);
    }
}

GRAPH_TEST(winograd_reads_narrow_filters) {
    hx_builder_discard(b);
    for (int trial = 0; trial < 2; trial++) {
        test_build(t);
        hx_value *in[] = {test_input(t, HX_F32, HX_SHAPE(1, 16, 20, 70)),
                          narrow_weight(t, trial ? HX_F16 : HX_BF16, HX_SHAPE(50, 3, 3, 70))};
        hx_attr attr = {.window = {.stride = {1, 1}, .dilation = {1, 1}, {1, 1}, {1, 1}, 1}};
        hx_graph *graph = test_finish(t, hx_emit(b, HX_OP_CONV, in, 2, &attr));
        void **inputs = test_random_inputs(t, graph);
        ((float *)inputs[0])[5000] = NAN; /* its tiles are convolved directly */
        assert_string_equal(test_check_cpu(t, graph, inputs, 100).text, "winograd");
    }
}

/* Compares a plan that may use bfloat16 instructions with the interpreter, whose input is rounded if they apply. */
static void check_rounding(test_context *t, hx_graph *graph, bool rounds) {
    void **inputs = test_random_inputs(t, graph);
    float *x = inputs[0];
    size_t count = (size_t)hx_count(graph->inputs[0]);
    x[0] = 1 + 0x1p-8F, x[1] = 1 + 0x3p-8F; /* ties */
    if (count > 1000) x[count - 1] = NAN, x[count / 3] = INFINITY;

    hx_cpu_plan *plan;
    test_kernel_names kernels = {""};
    EXPECT_OK(t, hx_cpu_plan_create(graph, &(hx_cpu_options){.uses_bfloat16 = true}, &plan, &t->error));
    void **alone = test_run_plan(t, graph, plan, 1, inputs, NULL, &kernels);
    void **shared = test_run_plan(t, graph, plan, 3, inputs, NULL, NULL);
    hx_cpu_plan_destroy(plan);
    if (strstr(kernels.text, "winograd")) rounds = false; /* which is faster still, in float32 */
    assert_int_equal(strstr(kernels.text, "bf16_layer") != NULL, rounds);
    assert_memory_equal(alone[0], shared[0], hx_bytes(graph->outputs[0]));

    for (size_t i = 0; rounds && i < count; i++) {
        uint16_t half;
        hx_store_real(HX_BF16, &half, 0, x[i]);
        x[i] = hx_bf16_to_f32(half);
    }
    test_expect_outputs(graph, test_run_reference(t, graph, inputs), alone, 95);
    hx_graph_destroy(graph);
}

GRAPH_TEST(only_a_bfloat16_layer_rounds_its_input) {
    hx_builder_discard(b);
    bool has_instructions = hx_cpu_bfloat16_kernels(hx_cpu_isa_at(0)) != NULL;
    if (getenv("TEST_NEEDS_BFLOAT16")) assert_true(has_instructions);
    for (int trial = 0; trial < 18; trial++) check_rounding(t, random_layer(t, trial, HX_BF16, true), has_instructions);
    for (int trial = 0; trial < 4; trial++) check_rounding(t, random_layer(t, trial, HX_BF16, false), false);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(narrow_weights_compute_in_float32),
                                       cmocka_unit_test(winograd_reads_narrow_filters),
                                       cmocka_unit_test(only_a_bfloat16_layer_rounds_its_input)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
