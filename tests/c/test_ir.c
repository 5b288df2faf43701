#include <math.h>
#include <string.h>

#include "ir/rewrite.h"
#include "ir/text.h"
#include "support/support.h"

GRAPH_TEST(the_builder_folds_reuses_and_drops) {
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(2, 3));
    hx_value *state = hx_add_variable(b, HX_STATE, "total", (hx_type){HX_F32}, &(float){1}, NULL);
    hx_unary(b, HX_OP_SIN, x);
    hx_value *six = hx_mul(b, hx_f32(b, 2), hx_f32(b, 3));
    hx_value *scaled = hx_mul(b, x, six);
    assert_ptr_equal(scaled, hx_mul(b, x, six));
    hx_set_update(b, state, hx_add(b, state, six));
    hx_graph *graph = test_finish(t, hx_clamp(b, hx_transpose(b, scaled, 0, 1), 0, 6));

    hx_buffer text = {0};
    hx_graph_print(graph, &text);
    assert_string_equal(hx_buffer_text(&text), "%0 = input x0 : float32[2,3]\n"
                                               "%1 = state total : float32[]\n"
                                               "%3 = mul(%0, 6) : float32[2,3]\n"
                                               "%4 = add(%1, 6) : float32[]\n"
                                               "%5 = permute(%3) axes=1,0 : float32[3,2]\n"
                                               "%6 = clamp(%5) highest=6 : float32[3,2]\n"
                                               "update %1 = %4\n"
                                               "return %6\n");
    hx_buffer_free(&text);
    hx_graph_destroy(graph);
}

GRAPH_TEST(the_first_failure_sticks) {
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(2, 3));
    hx_value *wrong = hx_add(b, x, test_input(t, HX_F32, HX_SHAPE(4)));
    hx_add_output(b, hx_slice(b, hx_transpose(b, wrong, 0, 5), 3, 9, 9, 0));
    hx_graph *graph;
    assert_int_equal(hx_builder_finish(b, &graph), HX_BAD_MODEL);
    assert_null(graph);
    assert_string_equal(t->error.message, "add needs shapes that broadcast, but got float32[2,3], float32[4]");
}

GRAPH_TEST(the_verifier_sees_a_wrong_type) {
    hx_graph *graph = test_finish(t, hx_unary(b, HX_OP_EXP, test_input(t, HX_F32, HX_SHAPE(4))));
    graph->outputs[0]->type.shape.dims[0] = 5;
    assert_int_equal(hx_graph_verify(graph, &t->error), HX_INTERNAL);
    hx_graph_destroy(graph);
}

GRAPH_TEST(an_index_from_the_data_is_checked) {
    hx_value *table = test_random_constant(t, HX_SHAPE(3, 2));
    hx_graph *graph = test_finish(t, hx_gather(b, table, test_input(t, HX_I64, HX_SHAPE(1)), 0));
    for (int64_t index = -1; index <= 3; index++) {
        hx_status status = hx_reference_run(graph, &(hx_reference_call){.inputs = (const void *[]){&index}}, &t->error);
        assert_int_equal(status, index >= 0 && index < 3 ? HX_OK : HX_BAD_INPUT);
    }
    hx_graph_destroy(graph);
}

GRAPH_TEST(the_interpreter_can_round_as_an_npu) {
    hx_graph *graph = test_finish(t, hx_binary_number(b, HX_OP_MUL, test_input(t, HX_F32, HX_SHAPE(2)), 300));
    float in[] = {1.0001f, 300}, out[2];
    hx_reference_call call = {(const void *[]){in}, (void *[]){out}, .round_to_fp16 = true};
    EXPECT_OK(t, hx_reference_run(graph, &call, &t->error));
    assert_true(out[0] == 300 && isinf(out[1]));
    hx_graph_destroy(graph);
}

static bool expand_composite(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    if (hx_op_has(node->op, HX_COMPOSITE)) out[0] = hx_expand_op(b, node->op, in, node->input_count, &node->attr);
    return out[0] != NULL;
}

GRAPH_TEST(every_composite_equals_its_expansion) {
    hx_value *x = hx_binary_number(b, HX_OP_MUL, test_input(t, HX_F32, HX_SHAPE(2, 4, 5, 6)), 4);
    hx_value *tiny = hx_binary_number(b, HX_OP_MUL, x, 1e-6), *key = test_input(t, HX_F32, HX_SHAPE(2, 2, 3, 6));
    hx_value *affine[] = {x, test_random_constant(t, HX_SHAPE(6)), test_random_constant(t, HX_SHAPE(6))};
    hx_value *mask = hx_where(b, test_input(t, HX_BOOL, HX_SHAPE(2, 1, 5, 3)), hx_f32(b, 0.5), hx_f32(b, -INFINITY));
    hx_value *attended[] = {x, key, test_input(t, HX_F32, HX_SHAPE(2, 2, 3, 7)), mask};
    hx_value *results[] = {hx_unary(b, HX_OP_EXPM1, x),
                           hx_unary(b, HX_OP_EXPM1, tiny),
                           hx_unary(b, HX_OP_LOG1P, tiny),
                           hx_unary(b, HX_OP_LOG1P, hx_unary(b, HX_OP_ABS, x)),
                           hx_unary(b, HX_OP_GELU, x),
                           hx_emit(b, HX_OP_GELU, &x, 1, &(hx_attr){.gelu = {true}}),
                           hx_unary(b, HX_OP_SILU, x),
                           hx_unary(b, HX_OP_HARDSWISH, x),
                           hx_binary(b, HX_OP_PRELU, x, affine[1]),
                           hx_linear(b, x, test_random_constant(t, HX_SHAPE(6, 6)), affine[2]),
                           hx_along(b, HX_OP_SOFTMAX, x, 1),
                           hx_along(b, HX_OP_LOG_SOFTMAX, x, 2),
                           hx_emit(b, HX_OP_LAYER_NORM, affine, 3, &(hx_attr){.norm = {0.1f}}),
                           hx_emit(b, HX_OP_RMS_NORM, affine, 2, &(hx_attr){.norm = {0.1f}}),
                           hx_emit(b, HX_OP_GROUP_NORM, affine, 3, &(hx_attr){.norm = {0.1f, 3}}),
                           hx_emit(b, HX_OP_ATTENTION, attended, 3, &(hx_attr){.attention = {0.3f, true}}),
                           hx_emit(b, HX_OP_ATTENTION, attended, 4, &(hx_attr){.attention = {0.3f, true}})};
    for (size_t i = 0; i < HX_COUNT(results); i++) hx_add_output(b, results[i]);
    hx_graph *graph = test_finish(t, NULL), *expanded;
    EXPECT_OK(t, hx_rewrite(graph, &(hx_rewriter){.node = expand_composite}, &expanded, &t->error));
    EXPECT_OK(t, hx_rewrite_in_place(&expanded, &(hx_rewriter){.node = expand_composite}, &t->error));
    for (hx_op op = 0; op < HX_OP_COUNT; op++)
        if (hx_op_has(op, HX_COMPOSITE)) assert_true(test_count_op(graph, op) > 0 && test_count_op(expanded, op) == 0);
    test_expect_same_results(t, graph, expanded, 120);
    hx_graph_destroy(graph);
    hx_graph_destroy(expanded);
}

GRAPH_TEST(a_refused_selection_gives_poison_for_both_results) {
    hx_value *numbers = test_input(t, HX_F32, HX_SHAPE(3)), *out[HX_MAX_RESULTS] = {0};
    assert_int_equal(hx_emit_node(b, &(hx_node_spec){HX_OP_NONZERO, &numbers, 1}, out), 0);
    assert_ptr_equal(out[0], &b->poison);
    assert_ptr_equal(out[1], &b->poison);
    hx_builder_discard(b);
}

GRAPH_TEST(poison_can_be_measured_from_its_end) {
    for (int axis = -HX_MAX_RANK; axis < 0; axis++) assert_int_equal(hx_dim(&b->poison, axis), 1);
    hx_add_output(b, test_input(t, HX_F32, HX_SHAPE(2)));
    hx_graph_destroy(test_finish(t, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_builder_folds_reuses_and_drops),
        cmocka_unit_test(the_first_failure_sticks),
        cmocka_unit_test(the_verifier_sees_a_wrong_type),
        cmocka_unit_test(an_index_from_the_data_is_checked),
        cmocka_unit_test(the_interpreter_can_round_as_an_npu),
        cmocka_unit_test(every_composite_equals_its_expansion),
        cmocka_unit_test(a_refused_selection_gives_poison_for_both_results),
        cmocka_unit_test(poison_can_be_measured_from_its_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
