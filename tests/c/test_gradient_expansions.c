/* The forms in which the gradients of windows reach the NPU, against the ops that the CPU runs. */
#include "autodiff/autodiff.h"
#include "support/support.h"

static void expect_same_when_expanded(test_context *t, hx_builder *b, hx_value *y, hx_value *wanted, hx_op op) {
    hx_value *gradient;
    hx_differentiate(b, y, test_input(t, HX_F32, y->type.shape), &wanted, 1, &gradient);
    hx_graph *whole = test_finish(t, gradient), *expanded;
    EXPECT_OK(t, hx_rewrite(whole, &(hx_rewriter){.node = hx_expand_gradient}, &expanded, &t->error));
    assert_int_equal(test_count_op(whole, op), 1);
    assert_int_equal(test_count_op(expanded, op), 0);
    test_expect_same_results(t, whole, expanded, 110);
    hx_graph_destroy(whole);
    hx_graph_destroy(expanded);
}

GRAPH_TEST(test_expansions_match_the_ops) {
    const hx_op ops[] = {HX_OP_CONV, HX_OP_CONV_TRANSPOSE, HX_OP_MAX_POOL};
    for (int round = 0; round < 60; round++) {
        if (round) b = test_build(t);
        hx_op op = ops[round % 3];
        int axes = 2 + round % 2;
        int64_t groups = test_random_int(t, 1, 3), inputs = test_random_int(t, 1, 2);
        hx_attr attr = {.window.groups = groups};
        hx_shape image = {axes + 2, {2}}, filters = {axes + 2, {groups * test_random_int(t, 1, 2)}};
        image.dims[axes + 1] = groups * inputs;
        filters.dims[axes + 1] = inputs;
        for (int i = 0; i < axes; i++) {
            attr.window.kernel[i] = filters.dims[i + 1] = test_random_int(t, 2, 3);
            attr.window.stride[i] = test_random_int(t, 1, 3);
            attr.window.dilation[i] = test_random_int(t, 1, 2);
            attr.window.pad_before[i] = test_random_int(t, 0, 1);
            attr.window.pad_after[i] = test_random_int(t, op == HX_OP_CONV_TRANSPOSE ? -1 : 0, 1);
            image.dims[i + 1] = test_random_int(t, 5, 7);
        }
        hx_value *in[] = {hx_unary(b, HX_OP_ROUND, test_input(t, HX_F32, image)), test_input(t, HX_F32, filters)};
        bool pools = op == HX_OP_MAX_POOL;
        expect_same_when_expanded(t, b, hx_emit(b, op, in, pools ? 1 : 2, &attr), in[!pools],
                                  pools ? HX_OP_MAX_POOL_GRADIENT : HX_OP_CONV_WEIGHT_GRADIENT);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_expansions_match_the_ops)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
