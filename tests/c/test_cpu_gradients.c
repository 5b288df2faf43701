/* The steps that training uses, against the reference, in every kernel set. */
#include <math.h>
#include <string.h>

#include "support/cpu_check.h"
#include "support/pick.h"

#define CLOSE_DB 110
#define WINOGRAD_DB 100

static hx_value *input(test_context *t, hx_shape shape) { return test_input(t, HX_F32, shape); }

static void expect_kernel(test_context *t, hx_value *result, double min_db, const char *kernel) {
    test_kernel_names used = test_check_cpu(t, test_finish(t, result), NULL, min_db);
    assert_non_null(strstr(used.text, kernel));
}

/* Gives a window with its kernel, and the shape of an image that it fits. */
static hx_attr any_window(test_context *t, int axes, int64_t channels, hx_shape *image) {
    hx_attr attr = {0};
    hx_window *w = &attr.window;
    *image = (hx_shape){axes + 2, {pick(t, 1, 3)}};
    image->dims[axes + 1] = channels;
    for (int i = 0; i < axes; i++) {
        w->kernel[i] = pick(t, 1, 3);
        w->stride[i] = pick(t, 1, 3);
        w->dilation[i] = pick(t, 1, 2);
        w->pad_before[i] = pick(t, 0, 2);
        w->pad_after[i] = pick(t, 0, 2);
        image->dims[i + 1] = 4 + pick(t, 1, axes == 2 ? 9 : 2);
    }
    return attr;
}

static hx_value *weight_gradient(test_context *t, hx_builder *b, hx_shape image, int64_t outputs, hx_attr attr) {
    hx_value *x = input(t, image);
    hx_shape anchors = hx_emit(b, HX_OP_AVG_POOL, &x, 1, &attr)->type.shape;
    anchors.dims[anchors.rank - 1] = outputs;
    return hx_emit(b, HX_OP_CONV_WEIGHT_GRADIENT, (hx_value *[]){x, input(t, anchors)}, 2, &attr);
}

static hx_attr square(int64_t kernel, int64_t pad, int64_t groups) {
    return (hx_attr){.window = {{kernel, kernel}, {1, 1}, {1, 1}, {pad, pad}, {pad, pad}, groups}};
}

GRAPH_TEST(test_weight_gradients_of_any_window) {
    for (int round = 0; round < 36; round++) {
        if (round) b = test_build(t);
        bool is_depthwise = round % 3 == 0;
        int64_t groups = is_depthwise ? pick(t, 2, 70) : pick(t, 1, 2);
        hx_shape image;
        hx_attr attr = any_window(t, 2 + round % 2, groups * (is_depthwise ? 1 : pick(t, 1, 9)), &image);
        attr.window.groups = groups;
        expect_kernel(t, weight_gradient(t, b, image, groups * (is_depthwise ? 1 : pick(t, 1, 9)), attr), CLOSE_DB,
                      "weight_gradient");
    }
}

GRAPH_TEST(test_weight_gradients_in_several_parts_and_chunks) {
    const struct {
        int64_t images, side, inputs, outputs, kernel, groups;
        const char *kernel_names;
    } cases[] = {{1, 3, 45, 131, 3, 1, "weight_gradient"},        {2, 3, 390, 5, 1, 1, "weight_gradient"},
                 {3, 27, 3, 5, 3, 1, "weight_gradient reduce"},   {3, 19, 131, 131, 3, 131, "weight_gradient reduce"},
                 {2, 7, 80, 16, 3, 1, "weight_gradient"},         {2, 7, 16, 80, 3, 1, "weight_gradient"},
                 {1, 35, 16, 16, 3, 1, "weight_gradient reduce"}, {19, 6, 16, 16, 3, 1, "weight_gradient"}};
    for (size_t i = 0; i < HX_COUNT(cases); i++) {
        if (i) b = test_build(t);
        hx_shape image = HX_SHAPE(cases[i].images, cases[i].side, cases[i].side, cases[i].inputs);
        hx_attr attr = square(cases[i].kernel, cases[i].kernel / 2, cases[i].groups);
        expect_kernel(t, weight_gradient(t, b, image, cases[i].outputs, attr),
                      cases[i].inputs % 16 ? CLOSE_DB : WINOGRAD_DB, cases[i].kernel_names);
    }
}

GRAPH_TEST(test_an_infinity_reaches_only_its_own_taps) {
    hx_graph *graph = test_finish(t, weight_gradient(t, b, HX_SHAPE(2, 10, 10, 16), 16, square(3, 0, 1)));
    void **inputs = test_random_inputs(t, graph);
    ((float *)inputs[0])[5] = INFINITY; /* in a corner, which only one tap reads */
    test_check_cpu(t, graph, inputs, WINOGRAD_DB);
}

GRAPH_TEST(test_pool_gradients_with_ties) {
    for (int round = 0; round < 20; round++) {
        if (round) b = test_build(t);
        hx_shape image;
        hx_attr attr = any_window(t, 2 + round % 2, pick(t, 1, 80), &image);
        hx_value *x = hx_unary(b, HX_OP_ROUND, input(t, image)), *maxima = hx_emit(b, HX_OP_MAX_POOL, &x, 1, &attr);
        hx_value *in[] = {x, input(t, maxima->type.shape), maxima};
        expect_kernel(t, hx_emit(b, HX_OP_MAX_POOL_GRADIENT, in, 3, &attr), CLOSE_DB, "pool_gradient");
    }
}

static hx_value *quantized_weight(test_context *t, int64_t rows, int64_t columns, int64_t block, bool is_packed) {
    size_t count = (size_t)(rows * (block ? columns / block : 1));
    float *scales = HX_NEW(&t->ir.arena, float, count);
    hx_quant *quant = HX_NEW(&t->ir.arena, hx_quant, 1);
    for (size_t i = 0; i < count; i++) scales[i] = (float)pick(t, 1, 99) / 1000;
    *quant = (hx_quant){HX_I8, is_packed ? 4 : 8, 0, block, 0, count, scales, is_packed};
    void *levels;
    hx_value *weight = hx_new_constant(&t->builder, (hx_type){HX_I8, HX_SHAPE(rows, columns), quant}, &levels);
    for (size_t i = 0; i < hx_bytes(weight); i++) ((int8_t *)levels)[i] = (int8_t)pick(t, -128, 127);
    return weight;
}

GRAPH_TEST(test_quantized_weights_serve_both_passes) {
    for (int round = 0; round < 8; round++) {
        if (round) b = test_build(t);
        int64_t rows = round ? pick(t, 1, 14) : 270, inputs = 24 * (round ? pick(t, 1, 20) : 1),
                outputs = round ? pick(t, 1, 300) : 7;
        hx_value *weight = quantized_weight(t, outputs, inputs, round % 2 ? 24 : 0, round % 4 > 1);
        hx_value *y = hx_linear(b, input(t, HX_SHAPE(rows, inputs)), weight, input(t, HX_SHAPE(outputs)));
        hx_value *back = hx_matmul(b, hx_clamp(b, y, 0, INFINITY), weight, false, false);
        hx_add_output(b, hx_cast(b, weight, HX_F32));
        test_kernel_names used = test_check_cpu(t, test_finish(t, back), NULL, CLOSE_DB);
        assert_string_equal(used.text, "pack streamed_gemm streamed_gemm dequantize");
    }
}

GRAPH_TEST(test_mapped_weights_are_streamed) {
    hx_value *weight = test_random_constant(t, HX_SHAPE(515, 521));
    hx_graph *graph =
        test_finish(t, hx_matmul(b, hx_linear(b, input(t, HX_SHAPE(9, 521)), weight, NULL), weight, false, false));
    void **inputs = test_random_inputs(t, graph);
    float *results[2];
    test_kernel_names used = {""};
    for (int maps = 0; maps < 2; maps++) {
        hx_cpu_plan *plan;
        EXPECT_OK(t, hx_cpu_plan_create(graph, &(hx_cpu_options){.maps_weights = maps}, &plan, &t->error));
        results[maps] = test_run_plan(t, graph, plan, 3, inputs, NULL, maps ? &used : NULL)[0];
        hx_cpu_plan_destroy(plan);
    }
    assert_string_equal(used.text, "pack streamed_gemm streamed_gemm");
    assert_true(test_sqnr_db(&graph->outputs[0]->type, results[0], results[1]) >= CLOSE_DB);
    hx_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_weight_gradients_of_any_window),
        cmocka_unit_test(test_weight_gradients_in_several_parts_and_chunks),
        cmocka_unit_test(test_an_infinity_reaches_only_its_own_taps),
        cmocka_unit_test(test_pool_gradients_with_ties),
        cmocka_unit_test(test_quantized_weights_serve_both_passes),
        cmocka_unit_test(test_mapped_weights_are_streamed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
