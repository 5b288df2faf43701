#include <math.h>

#include "support/support.h"
#include "verify/judge.h"

GRAPH_TEST(large_boxes_do_not_hide_lost_scores) {
    hx_value *boxes = hx_binary_number(b, HX_OP_MUL, test_input(t, HX_F32, HX_SHAPE(4, 50)), 640);
    hx_value *parts[] = {boxes, test_input(t, HX_F32, HX_SHAPE(1, 50)), hx_full(b, HX_F32, HX_SHAPE(1, 50), 0)};
    hx_graph *graph = test_finish(t, hx_transpose(b, hx_concat(b, parts, 3, 0), 0, 1));
    void **inputs = test_random_inputs(t, graph);
    float *expected = test_run_reference(t, graph, inputs)[0], *actual = test_run_reference(t, graph, inputs)[0];
    hx_judge judge;
    EXPECT_OK(t, hx_judge_init(&judge, graph, &t->error));

    for (int i = 0; i < 50; i++) actual[i * 6 + 5] = 0.01f;
    hx_judge_add(&judge, 0, expected, actual);
    assert_true(hx_judge_output_db(&judge, 0) > 80);
    hx_judge_clear(&judge);
    for (int i = 0; i < 50; i++) actual[i * 6 + 4] = 0;
    hx_judge_add(&judge, 0, expected, actual);
    assert_true(test_sqnr_db(&graph->outputs[0]->type, expected, actual) > 50);
    assert_true(fabs(hx_judge_output_db(&judge, 0)) < 1e-6);
    hx_judge_free(&judge);
    hx_graph_destroy(graph);
}

GRAPH_TEST(a_selection_is_judged_before_it_unless_layers_follow) {
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(8, 4)), *boxes = hx_unary(b, HX_OP_EXP, x),
             *scores = hx_along(b, HX_OP_SUM, x, 1);
    hx_value *best = hx_gather(b, boxes, hx_along(b, HX_OP_ARGMAX, hx_squeeze(b, scores, 1), 0), 0);
    hx_add_output(b, best);
    hx_graph *graph = test_finish(t, hx_linear(b, best, test_random_constant(t, HX_SHAPE(2, 4)), NULL));
    hx_judge judge;
    EXPECT_OK(t, hx_judge_init(&judge, graph, &t->error));
    assert_int_equal(judge.tensors.count, 4);
    const hx_judged *before = judge.tensors.items + 2;
    assert_true(before[0].value == scores && before[1].value == boxes && before[0].output == 0 &&
                before[1].output == 0);
    assert_true(isnan(hx_judge_selection_db(&judge, 1)));
    hx_judge_free(&judge);
    hx_graph_destroy(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_boxes_do_not_hide_lost_scores),
        cmocka_unit_test(a_selection_is_judged_before_it_unless_layers_follow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
