/* The CPU's gathers, scatters, sorts and selections against the interpreter's, with good data and with bad. */
#include <math.h>
#include <string.h>

#include "base/sqnr.h"
#include "ir/constant.h"
#include "support/cpu_check.h"
#include "support/pick.h"
#include "support/quantized.h"

#define SUM_DB 120

static void fill_indices(test_context *t, const hx_graph *graph, void **inputs, int which, int64_t low, int64_t end) {
    const hx_value *value = graph->inputs[which];
    for (int64_t i = 0; i < hx_count(value); i++)
        hx_store_int(value->type.dtype, inputs[which], (size_t)i, test_random_int(t, low, end - 1));
}

/* Scatters special numbers among the floats. */
static void spice(test_context *t, const hx_graph *graph, void **inputs, int which, int64_t one_in) {
    const hx_value *value = graph->inputs[which];
    const double special[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 0.5, 0.5};
    for (int64_t i = 0; hx_dtype_is_float(value->type.dtype) && i < hx_count(value); i++) {
        if (test_random_int(t, 1, one_in) == 1)
            hx_store_real(value->type.dtype, inputs[which], (size_t)i, special[test_random_int(t, 0, 7)]);
    }
}

static void expect_kernels(test_context *t, hx_graph *graph, void **inputs, double min_db, const char *ending) {
    test_kernel_names names = test_check_cpu(t, graph, inputs, min_db);
    size_t length = strlen(names.text);
    if (strstr(names.text, "reference") || length < strlen(ending) ||
        strcmp(names.text + length - strlen(ending), ending) != 0)
        fail_msg("the steps are \"%s\", and should end in \"%s\"", names.text, ending);
}

static hx_value *indexed(hx_builder *b, hx_op op, hx_value *x, hx_value *indices, hx_value *updates, int axis,
                         int combine) {
    return hx_emit(b, op, (hx_value *[]){x, indices, updates}, updates ? 3 : 2,
                   &(hx_attr){.index = {axis, true, combine}});
}

static hx_shape random_shape(test_context *t) {
    return HX_SHAPE(TEST_PICK(t, 1, 2, 5), TEST_PICK(t, 1, 7, 40), TEST_PICK(t, 1, 2, 3, 5, 9, 16, 37, 600));
}

/* Indices for the _ELEMENTS ops, which may be an expand along any of the other axes. */
static hx_value *element_indices(test_context *t, hx_builder *b, hx_shape shape, int axis) {
    hx_shape given = shape;
    for (int other = 0; other < shape.rank; other++) {
        if (other != axis && test_random_int(t, 0, 2) == 0) given.dims[other] = 1;
    }
    return hx_expand(b, test_input(t, (hx_dtype)TEST_PICK(t, HX_I32, HX_I64), given), shape);
}

GRAPH_TEST(gathers_and_scatters_match) {
    for (int trial = 0; trial < 240; trial++, b = test_build(t)) {
        const bool scatters = trial % 2, by_element = trial / 2 % 2;
        const hx_dtype dtype = (hx_dtype)TEST_PICK(t, HX_F32, HX_F32, HX_F32, HX_F64, HX_I64, HX_I32, HX_U8);
        const int axis = (int)test_random_int(t, 0, 2), combine = scatters ? trial / 4 % 5 : 0;
        hx_shape shape = random_shape(t), picked = shape;
        picked.dims[axis] = axis == 2 ? TEST_PICK(t, 1, 13, 1100) : TEST_PICK(t, 1, 13);
        hx_value *x = test_input(t, dtype, shape), *updates = NULL;
        if (trial % 7 == 0) x = hx_slice(b, x, axis, shape.dims[axis] - 1, shape.dims[axis], -1);
        hx_value *indices = by_element ? element_indices(t, b, picked, axis)
                                       : hx_slice(b, test_input(t, HX_I64, HX_SHAPE(2 * picked.dims[axis])), 0, 1,
                                                  picked.dims[axis], TEST_PICK(t, 1, 2));
        if (scatters) updates = hx_expand(b, test_input(t, dtype, trial % 3 ? picked : HX_SCALAR_SHAPE), picked);
        const hx_op ops[] = {HX_OP_GATHER, HX_OP_SCATTER, HX_OP_GATHER_ELEMENTS, HX_OP_SCATTER_ELEMENTS};
        hx_graph *graph = test_finish(t, indexed(b, ops[trial % 4], x, indices, updates, axis, combine));
        void **inputs = test_random_inputs(t, graph);
        fill_indices(t, graph, inputs, 1, -shape.dims[axis], shape.dims[axis]);
        spice(t, graph, inputs, 0, 50);
        if (scatters) spice(t, graph, inputs, 2, 200);
        expect_kernels(t, graph, inputs, HX_EXACT_DB, scatters ? "scatter" : "gather");
    }
    hx_builder_discard(b);
}

GRAPH_TEST(rows_of_16_bit_and_quantized_tables_match) {
    for (int trial = 0; trial < 10; trial++, b = test_build(t)) {
        const int form = trial % 5;
        const hx_shape shape = HX_SHAPE(40, form == 4 ? 320 : trial < 5 ? 13 : 301);
        hx_value *table;
        if (form < 2) {
            hx_type held = {form ? HX_F16 : HX_BF16, shape};
            table = hx_add_narrow_constant(b, "table", shape, held.dtype, test_random_data(t, &held), NULL);
        } else {
            table = test_encoded_constant(t, test_weight_encoding(t, shape, form == 2 ? 8 : 4, form == 4 ? 32 : 0),
                                          shape, NULL);
        }
        hx_graph *graph = test_finish(t, test_emit_encoded(t, HX_OP_GATHER, NULL, &(hx_attr){.index.axis = 0}, table,
                                                           test_input(t, HX_I64, HX_SHAPE(2, 90)), NULL));
        assert_true(hx_is_coded_lookup(graph->nodes[0]));
        void **inputs = test_random_inputs(t, graph);
        fill_indices(t, graph, inputs, 0, 0, 40);
        expect_kernels(t, graph, inputs, HX_EXACT_DB, "gather");
    }
    hx_builder_discard(b);
}

GRAPH_TEST(picked_rows_go_straight_to_a_scatter_or_a_sum) {
    for (int trial = 0; trial < 40; trial++, b = test_build(t)) {
        const int64_t outer = TEST_PICK(t, 1, 3), run = TEST_PICK(t, 3, 8, 20, 70), bags = 130,
                      taps = TEST_PICK(t, 3, 9);
        const bool scatters = trial % 2, scales = trial / 2 % 2;
        hx_value *x = test_input(t, HX_F32, HX_SHAPE(outer, 50, run));
        hx_value *rows = indexed(b, HX_OP_GATHER, x, test_input(t, HX_I64, HX_SHAPE(bags, taps)), NULL, 1, 0);
        hx_value *targets = test_input(t, HX_I32, HX_SHAPE(bags * taps));
        if (scales) rows = hx_mul(b, test_input(t, HX_F32, HX_SHAPE(TEST_PICK(t, 1, outer), bags, taps, 1)), rows);
        hx_value *result =
            scatters ? indexed(b, HX_OP_SCATTER, x, targets, hx_reshape(b, rows, HX_SHAPE(outer, bags * taps, run)), 1,
                               (int)TEST_PICK(t, HX_COMBINE_ADD, HX_COMBINE_MAX))
                     : hx_along(b, scales || trial % 8 ? HX_OP_SUM : HX_OP_MEAN, rows, 2);
        hx_graph *graph = test_finish(t, result);
        void **inputs = test_random_inputs(t, graph);
        fill_indices(t, graph, inputs, 1, -50, 50);
        fill_indices(t, graph, inputs, 2, 0, 50);
        expect_kernels(t, graph, inputs, scatters ? HX_EXACT_DB : SUM_DB,
                       scatters ? "indices indices scatter" : "indices gather_sum");
    }
    hx_builder_discard(b);
}

static hx_graph *finish_both(test_context *t, hx_op op, hx_value *const *in, int count, const hx_attr *attr) {
    hx_value *out[HX_MAX_RESULTS];
    assert_true(hx_emit_node(&t->builder, &(hx_node_spec){op, in, count, attr}, out));
    hx_add_output(&t->builder, out[1]);
    return test_finish(t, out[0]);
}

GRAPH_TEST(topk_matches_with_ties_and_nan) {
    for (int trial = 0; trial < 160; trial++, b = test_build(t)) {
        const hx_dtype dtype = (hx_dtype)TEST_PICK(t, HX_F32, HX_F32, HX_F32, HX_F64, HX_I64, HX_I32, HX_I8, HX_U16);
        const int64_t length = TEST_PICK(t, 1, 5, 8, 9, 17, 48, 100, 161, 1000, 2500),
                      k = TEST_PICK(t, 1, 2, 7, 40, 300, 2500);
        hx_value *x = test_input(
            t, dtype,
            HX_SHAPE(TEST_PICK(t, 1, 3), length, length < 200 ? TEST_PICK(t, 1, 1, 3, 19) : TEST_PICK(t, 1, 2)));
        hx_attr attr = {.select = {1, trial % 2, HX_MIN(k, length), trial % 3 == 0}};
        hx_graph *graph = finish_both(t, HX_OP_TOPK, &x, 1, &attr);
        void **inputs = test_random_inputs(t, graph);
        const int64_t count = hx_count(graph->inputs[0]), kind = trial / 2 % 4;
        for (int64_t i = 0; i < count && kind > 0; i++) {
            /* Many ties; a rising run; and 64-bit numbers that differ only in their lowest bits. */
            int64_t far = TEST_PICK(t, INT64_MIN, -((int64_t)1 << 40), 0, INT64_MAX - 9);
            hx_store_int(dtype, inputs[0], (size_t)i,
                         kind == 1   ? test_random_int(t, -2, 1)
                         : kind == 2 ? i
                                     : far + test_random_int(t, 0, 9));
        }
        if (trial % 5 < 3) spice(t, graph, inputs, 0, TEST_PICK(t, 1, 20));
        expect_kernels(t, graph, inputs, HX_EXACT_DB, "topk");
    }
    hx_builder_discard(b);
}

GRAPH_TEST(nonzero_matches) {
    for (int trial = 0; trial < 20; trial++, b = test_build(t)) {
        const int64_t length = TEST_PICK(t, 1, 63, 64, 200, 50001), one_in = TEST_PICK(t, 1, 2, 300);
        hx_value *x = test_input(t, HX_BOOL, HX_SHAPE(length));
        hx_graph *graph = finish_both(t, HX_OP_NONZERO, &x, 1,
                                      &(hx_attr){.selection = {trial % 2 ? length / 3 + 1 : length, trial % 2}});
        void **inputs = test_random_inputs(t, graph);
        for (int64_t i = 0; i < length; i++) ((uint8_t *)inputs[0])[i] = test_random_int(t, 1, one_in) == 1;
        expect_kernels(t, graph, inputs, HX_EXACT_DB, "nonzero");
    }
    hx_builder_discard(b);
}

static hx_graph *nms_graph(test_context *t, int64_t count, int64_t capacity, bool stops, void ***out_inputs) {
    hx_value *in[3];
    in[0] = test_input(t, HX_F32, HX_SHAPE(count, 4));
    in[1] = test_input(t, HX_F32, HX_SHAPE(count));
    in[2] = test_input(t, HX_I64, HX_SCALAR_SHAPE);
    hx_graph *graph = finish_both(t, HX_OP_NMS, in, 3, &(hx_attr){.selection = {capacity, stops, 0.3f}});
    void **inputs = *out_inputs = test_random_inputs(t, graph);
    float *boxes = inputs[0];
    for (int64_t i = 0; i < 4 * count; i++)
        boxes[i] = i % 4 < 2 ? boxes[i] : boxes[i - 2] + test_random_real(t, 0, 0.6f);
    *(int64_t *)inputs[2] = count;
    return graph;
}

GRAPH_TEST(nms_matches) {
    for (int trial = 0; trial < 16; trial++, b = test_build(t)) {
        const int64_t count = TEST_PICK(t, 1, 30, 400);
        void **inputs;
        hx_graph *graph = nms_graph(t, count, trial % 2 ? HX_MIN(count, 9) : count, trial % 2, &inputs);
        if (trial % 4 < 2) *(int64_t *)inputs[2] = trial < 2 ? 0 : test_random_int(t, 0, count);
        spice(t, graph, inputs, 0, 100);
        spice(t, graph, inputs, 1, 10);
        expect_kernels(t, graph, inputs, HX_EXACT_DB, "nms");
    }
    hx_builder_discard(b);
}

/* On one thread and on three, the run must fail as the interpreter's does, and leave the state alone. */
static void expect_same_failure(test_context *t, hx_graph *graph, void **inputs) {
    hx_error expected, error;
    const void *const *in = (const void *const *)inputs;
    assert_int_equal(hx_reference_run(graph, &(hx_reference_call){in}, &expected), HX_BAD_INPUT);
    hx_cpu_plan *plan;
    EXPECT_OK(t, hx_cpu_plan_create(graph, NULL, &plan, &t->error));
    const size_t bytes = graph->variable_count ? hx_bytes(graph->variables[0].value) : 0;
    void *state = HX_NEW(&t->ir.arena, char, bytes + 1), *zeros = HX_NEW(&t->ir.arena, char, bytes + 1);
    for (int threads = 1; threads <= 3; threads += 2) {
        hx_cpu_call call = {.inputs = in,
                            .outputs = test_output_buffers(t, graph),
                            .variables = &state,
                            .arena = hx_alloc(NULL, hx_cpu_arena_bytes(plan, threads), 1)};
        EXPECT_OK(t, hx_cpu_pool_create(NULL, threads, &call.pool, &t->error));
        assert_int_equal(hx_cpu_run(plan, &call, &error), HX_BAD_INPUT);
        assert_string_equal(error.message, expected.message);
        assert_memory_equal(state, zeros, bytes);
        hx_cpu_pool_destroy(call.pool);
        hx_free(NULL, call.arena);
    }
    hx_cpu_plan_destroy(plan);
    hx_graph_destroy(graph);
}

GRAPH_TEST(the_first_bad_index_is_reported_and_state_is_kept) {
    enum { COUNT = 40003, LENGTH = 10 };
    const int64_t bad[] = {LENGTH, -LENGTH - 1, (int64_t)1 << 32, INT64_MIN, INT64_MAX, -((int64_t)1 << 32) + 1};
    for (int trial = 0; trial < 18; trial++, b = test_build(t)) {
        hx_type type = {HX_F32, HX_SHAPE(LENGTH, 2)};
        hx_value *state = hx_add_variable(b, HX_STATE, "cache", type, test_random_data(t, &type), NULL);
        hx_value *sources = test_input(t, HX_I64, HX_SHAPE(COUNT)), *targets = test_input(t, HX_I64, HX_SHAPE(COUNT));
        hx_value *rows = indexed(b, HX_OP_GATHER, test_input(t, HX_F32, type.shape), sources, NULL, 0, 0);
        if (trial % 2) rows = hx_unary(b, HX_OP_ABS, rows);
        if (trial % 3 == 2)
            rows = hx_gather(b, indexed(b, HX_OP_SCATTER, b->inputs.items[2], targets, rows, 0, 0), sources, 0);
        hx_set_update(b, state, indexed(b, HX_OP_SCATTER, state, targets, rows, 0, HX_COMBINE_ADD));
        hx_graph *graph = test_finish(t, hx_unary(b, HX_OP_ABS, b->inputs.items[2]));
        void **inputs = test_random_inputs(t, graph);
        int64_t *indices = inputs[trial % 3 > 0];
        indices[COUNT - 1] = 77;
        if (trial != 4) indices[test_random_int(t, 0, COUNT - 2)] = bad[trial / 3];
        expect_same_failure(t, graph, inputs);
    }
    hx_builder_discard(b);
}

GRAPH_TEST(bad_counts_and_boxes_fail_alike) {
    hx_value *x = test_input(t, HX_BOOL, HX_SHAPE(60000));
    hx_graph *graph = finish_both(t, HX_OP_NONZERO, &x, 1, &(hx_attr){.selection = {20000}});
    void **inputs = test_random_inputs(t, graph);
    memset(inputs[0], 1, 50000);
    expect_same_failure(t, graph, inputs);
    for (int64_t count = 50; count <= 51; count++) {
        test_build(t);
        graph = nms_graph(t, 50, 2, false, &inputs);
        *(int64_t *)inputs[2] = count;
        expect_same_failure(t, graph, inputs);

        b = test_build(t);
        hx_value *in[] = {test_random_constant(t, HX_SHAPE(1, 8, 8, 16)), test_input(t, HX_F32, HX_SHAPE(50, 5)),
                          hx_int_scalar(b, HX_I64, count)};
        graph = test_finish(
            t, hx_move_axis(b, hx_emit(b, HX_OP_ROI_ALIGN, in, 3, &(hx_attr){.roi = {{3, 3}, 2, 1}}), -1, 1));
        inputs = test_random_inputs(t, graph);
        ((float *)inputs[0])[5 * 20] = 1;
        ((float *)inputs[0])[5 * 45] = NAN;
        expect_same_failure(t, graph, inputs);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gathers_and_scatters_match),
        cmocka_unit_test(rows_of_16_bit_and_quantized_tables_match),
        cmocka_unit_test(picked_rows_go_straight_to_a_scatter_or_a_sum),
        cmocka_unit_test(topk_matches_with_ties_and_nan),
        cmocka_unit_test(nonzero_matches),
        cmocka_unit_test(nms_matches),
        cmocka_unit_test(the_first_bad_index_is_reported_and_state_is_kept),
        cmocka_unit_test(bad_counts_and_boxes_fail_alike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
