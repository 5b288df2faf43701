/* The CPU's copies, resizes and samplings against the interpreter's, in both layouts. */
#include <math.h>
#include <string.h>

#include "base/sqnr.h"
#include "support/cpu_check.h"
#include "support/pick.h"

#define BLEND_DB 120

static void expect_step(test_context *t, hx_graph *graph, void **inputs, double min_db, const char *step) {
    test_kernel_names names = test_check_cpu(t, graph, inputs, min_db);
    if (strstr(names.text, "reference") || strstr(names.text, "gemm") || !strstr(names.text, step))
        fail_msg("the steps are \"%s\", and should include \"%s\"", names.text, step);
}

static hx_value *rearranged(test_context *t, hx_builder *b, hx_value *x, int kind) {
    const int axis = (int)test_random_int(t, 0, hx_rank(x) - 1);
    const int64_t length = hx_dim(x, axis);
    hx_shape shape = x->type.shape;
    switch (kind) {
    case 0: return hx_move_axis(b, x, axis, -1);
    case 1: return hx_move_axis(b, x, -1, axis);
    case 2: return hx_slice(b, x, -1, hx_dim(x, -1) - 1, hx_dim(x, -1), -1);
    case 3: return hx_slice(b, x, axis, (length + 1) % 2, (length + 1) / 2, 2);
    case 4: return hx_concat(b, (hx_value *[]){x, hx_slice(b, x, axis, 0, 1, 1)}, 2, axis);
    case 5: return hx_pad(b, x, axis, TEST_PICK(t, 0, 1, 20), 2, 3);
    default: shape.dims[shape.rank++] = TEST_PICK(t, 2, 3, 4, 19); return hx_expand(b, hx_unsqueeze(b, x, -1), shape);
    }
}

GRAPH_TEST(copies_of_every_size_match) {
    for (int trial = 0; trial < 420; trial++, b = test_build(t)) {
        const hx_dtype dtype = (hx_dtype)TEST_PICK(t, HX_F32, HX_F32, HX_U8, HX_U8, HX_I16, HX_I64);
        hx_shape shape =
            HX_SHAPE(TEST_PICK(t, 1, 2, 3), TEST_PICK(t, 2, 3, 5, 17, 70), TEST_PICK(t, 2, 3, 6, 8, 33, 131));
        hx_value *x = rearranged(t, b, test_input(t, dtype, shape), trial % 7);
        hx_graph *graph = test_finish(t, trial % 3 ? x : rearranged(t, b, x, (int)test_random_int(t, 0, 5)));
        void **inputs = test_random_inputs(t, graph);
        for (int64_t i = 0; i < hx_shape_count(&shape); i++)
            hx_store_int(dtype, inputs[0], (size_t)i, test_random_int(t, -30000, 30000));
        expect_step(t, graph, inputs, HX_EXACT_DB, "");
    }
    hx_builder_discard(b);
}

/* A channels-last image, which is given either so or in PyTorch's layout. */
static hx_value *image(test_context *t, hx_builder *b, hx_shape shape, bool is_planar) {
    if (!is_planar) return test_input(t, HX_F32, shape);
    const int64_t channels = shape.dims[shape.rank - 1];
    memmove(shape.dims + 2, shape.dims + 1, (size_t)(shape.rank - 2) * sizeof channels);
    shape.dims[1] = channels;
    return hx_move_axis(b, test_input(t, HX_F32, shape), 1, -1);
}

static hx_graph *finish_image(test_context *t, hx_value *x, bool is_planar) {
    return test_finish(t, is_planar ? hx_move_axis(&t->builder, x, -1, 1) : x);
}

static void **inputs_with_an_infinity(test_context *t, const hx_graph *graph, bool has_one) {
    void **inputs = test_random_inputs(t, graph);
    if (has_one) ((float *)inputs[0])[test_random_int(t, 0, hx_count(graph->inputs[0]) - 1)] = INFINITY;
    return inputs;
}

GRAPH_TEST(pixel_blocks_match) {
    for (int trial = 0; trial < 16; trial++, b = test_build(t)) {
        hx_attr attr = {.blocks = {{TEST_PICK(t, 1, 2, 3), TEST_PICK(t, 2, 3)}}};
        hx_value *x = image(t, b, HX_SHAPE(2, 6, 18, trial % 2 ? 36 : 3), trial / 2 % 2);
        x = hx_emit(b, trial % 2 ? HX_OP_DEPTH_TO_SPACE : HX_OP_SPACE_TO_DEPTH, &x, 1, &attr);
        expect_step(t, test_finish(t, x), NULL, HX_EXACT_DB, "");
    }
    hx_builder_discard(b);
}

GRAPH_TEST(large_planes_are_padded_in_one_step) {
    for (int trial = 0; trial < 12; trial++, b = test_build(t)) {
        hx_value *x = test_input(t, trial % 2 ? HX_F32 : HX_I64, HX_SHAPE(trial / 6 + 1, 5, 30, 41));
        hx_attr attr = {
            .pad = {{0, 0, TEST_PICK(t, 0, 2), 3}, {0, 0, 1, TEST_PICK(t, 0, 1, 9)}, trial % 3, trial % 3 ? 0 : 7}};
        hx_graph *graph = test_finish(t, hx_emit(b, HX_OP_PAD, &x, 1, &attr));
        assert_string_equal(test_check_cpu(t, graph, NULL, HX_EXACT_DB).text, "copy");
    }
    hx_builder_discard(b);
}

GRAPH_TEST(resizes_match) {
    for (int trial = 0; trial < 144; trial++, b = test_build(t)) {
        const int axes = trial % 5 == 0 ? 3 : 2;
        const int64_t channels = TEST_PICK(t, 1, 2, 3, 5, 9, 21);
        hx_shape shape = {axes + 2, {TEST_PICK(t, 1, 2)}};
        hx_attr attr = {.resize = {trial % 3, (int)test_random_int(t, 0, 2)}};
        for (int axis = 0; axis < axes; axis++) {
            int64_t length = axis + 1 < axes ? TEST_PICK(t, 1, 3, axes == 3 ? 4 : 10)
                                             : TEST_PICK(t, 1, 7, 20, channels < 4 && axes == 2 ? 150 : 9);
            shape.dims[axis + 1] = length;
            attr.resize.size[axis] =
                TEST_PICK(t, length / 3 + 1, length, length + 2, 2 * length, 2 * length, 3 * length);
            attr.resize.scale[axis] = (float)length / (float)attr.resize.size[axis];
        }
        shape.dims[axes + 1] = channels;
        hx_value *x = image(t, b, shape, trial / 3 % 2);
        x = hx_emit(b, HX_OP_RESIZE, &x, 1, &attr);
        if (trial % 7 == 0)
            x = hx_concat(b, (hx_value *[]){hx_mul_number(b, x, 3), test_input(t, HX_F32, x->type.shape)}, 2, -1);
        hx_graph *graph = finish_image(t, x, trial / 6 % 2);
        expect_step(t, graph, inputs_with_an_infinity(t, graph, trial % 4 == 0), BLEND_DB, "resize");
    }
    hx_builder_discard(b);
}

GRAPH_TEST(grid_samples_match) {
    const float special[] = {NAN, INFINITY, -INFINITY, 1, -1, 0, 3e7f, -1e20f, 1234.5f};
    for (int trial = 0; trial < 108; trial++, b = test_build(t)) {
        const int64_t channels = TEST_PICK(t, 1, 3, 5, 19), width = TEST_PICK(t, 1, 6, 40),
                      points = TEST_PICK(t, 1, 11, 50);
        const bool is_volume = trial % 4 == 0;
        hx_value *in[2];
        in[0] = image(t, b, is_volume ? HX_SHAPE(2, 3, 4, width, channels) : HX_SHAPE(2, 9, width, channels),
                      TEST_PICK(t, 0, 1));
        in[1] = image(t, b, is_volume ? HX_SHAPE(2, 1, 3, points, 3) : HX_SHAPE(2, 3, points, 2), TEST_PICK(t, 0, 1));
        hx_value *x =
            hx_emit(b, HX_OP_GRID_SAMPLE, in, 2, &(hx_attr){.sample = {trial % 3, trial / 3 % 3, trial / 9 % 2}});
        hx_graph *graph = finish_image(t, x, TEST_PICK(t, 0, 1));
        void **inputs = inputs_with_an_infinity(t, graph, trial % 5 == 0);
        for (int64_t i = 0; i < hx_count(graph->inputs[1]); i++) {
            int64_t which = test_random_int(t, 0, 100);
            ((float *)inputs[1])[i] =
                which < (int64_t)HX_COUNT(special) ? special[which] : test_random_real(t, -1.7f, 1.7f);
        }
        expect_step(t, graph, inputs, BLEND_DB, "grid_sample");
    }
    hx_builder_discard(b);
}

GRAPH_TEST(roi_aligns_match) {
    for (int trial = 0; trial < 18; trial++, b = test_build(t)) {
        hx_value *in[3];
        in[0] = image(t, b, HX_SHAPE(2, 12, 17, TEST_PICK(t, 1, 3, 20, 70)), trial % 2);
        in[1] = test_input(t, HX_F32, HX_SHAPE(9, 5));
        in[2] = hx_int_scalar(b, HX_I64, TEST_PICK(t, 0, 7, 9, 9));
        hx_value *x = hx_emit(b, HX_OP_ROI_ALIGN, in, 3, &(hx_attr){.roi = {{3, 4}, trial % 3, 0.5f, trial / 9}});
        hx_graph *graph = finish_image(t, x, trial / 2 % 2);
        void **inputs = test_random_inputs(t, graph);
        for (int i = 0; i < 9 * 5; i++) ((float *)inputs[1])[i] = i % 5 ? test_random_real(t, -5, 40) : (float)(i % 2);
        expect_step(t, graph, inputs, BLEND_DB, "roi_align");
    }
    hx_builder_discard(b);
}

enum { LENGTH = 90, RESULTS = 30, WIDTH = 5 };

static int64_t band_column(int64_t row, int64_t tap) { return HX_MIN(3 * row + tap, LENGTH); }

GRAPH_TEST(banded_products_skip_zeros_unless_the_data_is_not_finite) {
    for (int trial = 0; trial < 32; trial++, b = test_build(t)) {
        void *data;
        hx_value *matrix = hx_new_constant(b, (hx_type){HX_F32, HX_SHAPE(RESULTS, LENGTH)}, &data);
        memset(data, 0, hx_bytes(matrix));
        for (int64_t i = 0; i < (int64_t)RESULTS * WIDTH; i++)
            ((float *)data)[i / WIDTH * LENGTH + HX_MIN(band_column(i / WIDTH, i % WIDTH), LENGTH - 1)] =
                test_random_real(t, 0.1f, 1);
        const int64_t other = TEST_PICK(t, 1, 3, 37);
        hx_value *x = trial % 4 == 3
                          ? hx_matmul(b, matrix, test_input(t, HX_F32, HX_SHAPE(2, LENGTH, other)), false, false)
                          : hx_linear(b, image(t, b, HX_SHAPE(2, other, LENGTH), trial % 4 > 0), matrix, NULL);
        hx_graph *graph = finish_image(t, x, trial % 4 == 2);
        expect_step(t, graph, inputs_with_an_infinity(t, graph, trial / 4 % 2), BLEND_DB, "resize");
    }
    hx_builder_discard(b);
}

GRAPH_TEST(a_constant_gather_of_a_padded_axis_is_one_step) {
    for (int trial = 0; trial < 8; trial++, b = test_build(t)) {
        void *data;
        hx_value *indices = hx_new_constant(b, (hx_type){HX_I32, HX_SHAPE(RESULTS, WIDTH)}, &data);
        for (int64_t i = 0; i < (int64_t)RESULTS * WIDTH; i++)
            ((int32_t *)data)[i] = (int32_t)(i % 7 ? band_column(i / WIDTH, i % WIDTH) : LENGTH);
        hx_value *x = test_input(t, HX_F32, HX_SHAPE(trial < 4 ? 2 : 70, LENGTH, TEST_PICK(t, 1, 1, 3, 20)));
        x = hx_gather(b, hx_pad(b, x, 1, 0, 1, 0), indices, 1);
        hx_graph *graph = test_finish(
            t, hx_along(b, HX_OP_SUM, hx_mul(b, x, test_random_constant(t, HX_SHAPE(RESULTS, WIDTH, 1))), 2));
        assert_string_equal(test_check_cpu(t, graph, inputs_with_an_infinity(t, graph, trial % 2), BLEND_DB).text,
                            "resize");
    }
    hx_builder_discard(b);
}

/* A linear layer, or a weighted sum of picked elements. `which` makes a variable of the matrix (0), the weights (1) or
 * the indices (2). */
static hx_graph *graph_with_variable(test_context *t, int which, const void *contents) {
    hx_builder *b = &t->builder;
    const hx_type type = {which == 2 ? HX_I32 : HX_F32, HX_SHAPE(LENGTH, which == 0 ? LENGTH : 2)};
    hx_value *variable = hx_add_variable(b, which == 2 ? HX_STATE : HX_PARAMETER, "v", type, contents, NULL);
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(3, LENGTH));
    if (which == 0) return test_finish(t, hx_linear(b, x, variable, NULL));
    void *data;
    hx_value *fixed = hx_new_constant(b, (hx_type){HX_I32, type.shape}, &data);
    for (int i = 0; i < LENGTH * 2; i++) ((int32_t *)data)[i] = i / 2;
    x = hx_gather(b, hx_pad(b, x, 1, 0, 1, 0), which == 2 ? variable : fixed, 1);
    x = hx_mul(b, x, which == 1 ? variable : test_random_constant(t, type.shape));
    return test_finish(t, hx_along(b, HX_OP_SUM, x, 2));
}

GRAPH_TEST(a_variable_is_not_taken_for_its_initial_contents) {
    static float floats[2][LENGTH * LENGTH];
    static int32_t indices[2][LENGTH * 2];
    for (int i = 0; i < LENGTH * LENGTH; i++) floats[1][i] = test_random_real(t, 1, 2);
    for (int i = 0; i < LENGTH * LENGTH; i++) floats[0][i] = (float)(i % (LENGTH + 1) == 0);
    for (int i = 0; i < LENGTH * 2; i++) indices[1][i] = i / 2;
    for (int which = 0; which < 3; which++, b = test_build(t)) {
        void *initial = which == 2 ? (void *)indices[0] : floats[0],
             *later = which == 2 ? (void *)indices[1] : floats[1];
        hx_graph *graph = graph_with_variable(t, which, initial);
        void **inputs = test_random_inputs(t, graph);
        hx_cpu_plan *plan;
        EXPECT_OK(t, hx_cpu_plan_create(graph, &(hx_cpu_options){0}, &plan, &t->error));
        void **actual = test_run_plan(t, graph, plan, 1, inputs, &later, NULL);
        const hx_reference_call call = {
            .inputs = (const void *const *)inputs, .outputs = test_output_buffers(t, graph), .variables = &later};
        EXPECT_OK(t, hx_reference_run(graph, &call, &t->error));
        assert_true(test_sqnr_db(&graph->outputs[0]->type, call.outputs[0], actual[0]) >= BLEND_DB);
        hx_cpu_plan_destroy(plan);
        hx_graph_destroy(graph);
    }
    hx_builder_discard(b);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_of_every_size_match),
        cmocka_unit_test(pixel_blocks_match),
        cmocka_unit_test(large_planes_are_padded_in_one_step),
        cmocka_unit_test(resizes_match),
        cmocka_unit_test(grid_samples_match),
        cmocka_unit_test(roi_aligns_match),
        cmocka_unit_test(banded_products_skip_zeros_unless_the_data_is_not_finite),
        cmocka_unit_test(a_constant_gather_of_a_padded_axis_is_one_step),
        cmocka_unit_test(a_variable_is_not_taken_for_its_initial_contents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
