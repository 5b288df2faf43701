/* The legalizer, against the reference interpreter. Its float16 mode shows what overflows. */
#include <math.h>
#include <string.h>

#include "npu/legalize/legalize.h"
#include "npu/lower/lowering.h"
#include "passes/float32.h"
#include "support/op_cases.h"

/* The least exact form is erf's, which is within 4e-5. */
#define SAME_DB 80
#define HALF_DB 40
#define RANDOM_GRAPHS 400
#define RANDOM_STEPS 10
#define RANDOM_ELEMENTS 400

static hx_graph *legalized(test_context *t, const hx_graph *graph, void **inputs, hx_guard *out_guards) {
    hx_sample_set samples = inputs ? test_one_sample(t, graph, inputs) : (hx_sample_set){0};
    hx_graph *legal = NULL;
    EXPECT_OK(t, hx_rewrite(graph, &(hx_rewriter){0}, &legal, &t->error));
    EXPECT_OK(t, hx_legalize(&legal, &(hx_legalize_options){&samples, 1, true}, out_guards, &t->error));
    return legal;
}

/* Each node has a QNN form, and only reshapes, casts and 3-D layers see int64 or more than four axes. */
static void expect_legal(test_context *t, const hx_graph *graph) {
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        hx_op op = node->op;
        if (op == HX_OP_RESHAPE || op == HX_OP_CONV || op == HX_OP_CONV_TRANSPOSE || op == HX_OP_CAST) continue;
        assert_in_range(HX_MAX(hx_rank(node->in[0]), hx_rank(node->out[0])), 0, HX_HTP_RANK);
        assert_int_not_equal(node->in[0]->type.dtype, HX_I64);
    }
    hx_netlist net;
    hx_net_init(&net, NULL, &t->error);
    EXPECT_OK(t, hx_qnn_lower(graph, &(hx_htp_traits){75, true}, &net));
    hx_net_free(&net);
}

static void expect_same_when_legal(test_context *t, hx_graph *graph) {
    void **inputs = test_random_inputs(t, graph);
    hx_graph *legal = legalized(t, graph, inputs, NULL);
    expect_legal(t, legal);
    test_expect_outputs(graph, test_run_reference(t, graph, inputs), test_run_reference(t, legal, inputs), SAME_DB);
    hx_graph_destroy(legal);
    hx_graph_destroy(graph);
}

static void test_every_case_keeps_its_results(void **state) {
    test_context *t = *state;
    for (size_t i = 0; test_op_family_at(i); i++) expect_same_when_legal(t, test_build_family(t, test_op_family_at(i)));
}

static bool take_form(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *form) {
    return hx_qnn_equivalent_form(b, node, in, out, *(int *)form);
}

static void test_equivalent_forms_are_equivalent(void **state) {
    test_context *t = *state;
    for (size_t i = 0; test_op_family_at(i); i++) {
        hx_graph *cases = test_build_family(t, test_op_family_at(i));
        hx_graph *legal = legalized(t, cases, test_random_inputs(t, cases), NULL);
        for (int form = 1; form <= 2; form++) {
            hx_graph *other = NULL;
            EXPECT_OK(t, hx_rewrite(legal, &(hx_rewriter){take_form, .user = &form}, &other, &t->error));
            expect_legal(t, other);
            test_expect_same_results(t, legal, other, SAME_DB);
            hx_graph_destroy(other);
        }
        hx_graph_destroy(legal);
        hx_graph_destroy(cases);
    }
}

static void test_random_graphs_keep_their_results(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < RANDOM_GRAPHS; seed++) {
        test_context t;
        test_begin(&t, seed);
        test_add_random_chain(&t, test_build(&t), RANDOM_STEPS, RANDOM_ELEMENTS);
        expect_same_when_legal(&t, test_finish(&t, NULL));
        test_end(&t);
    }
}

static double db_in_half(test_context *t, const hx_graph *graph, void **inputs, void **expected) {
    void **actual = test_output_buffers(t, graph);
    hx_reference_call call = {.inputs = (const void *const *)inputs, .outputs = actual, .round_to_fp16 = true};
    EXPECT_OK(t, hx_reference_run(graph, &call, &t->error));
    return test_sqnr_db(&graph->outputs[0]->type, expected[0], actual[0]);
}

/* The graph goes wrong in float16 as it stands, and right once it is legal. */
static void expect_rescued(test_context *t, hx_value *output) {
    hx_graph *graph = test_finish(t, output);
    void **inputs = test_random_inputs(t, graph);
    void **expected = test_run_reference(t, graph, inputs);
    hx_graph *legal = legalized(t, graph, inputs, NULL);
    assert_true(db_in_half(t, graph, inputs, expected) < 25);
    assert_true(db_in_half(t, legal, inputs, expected) > HALF_DB);
    for (size_t n = 0; n < legal->node_count; n++) assert_null(legal->nodes[n]->constraint.reason);
    hx_graph_destroy(legal);
    hx_graph_destroy(graph);
}

static hx_value *input_times(test_context *t, double factor) {
    return hx_binary_number(&t->builder, HX_OP_MUL, test_input(t, HX_F32, HX_SHAPE(6, 16)), factor);
}

static void test_written_out_norms_are_rescaled(void **state) {
    static const double FACTORS[] = {2e3, 1e7, 1e-4};
    test_context *t = *state;
    for (size_t i = 0; i < HX_COUNT(FACTORS); i++) {
        hx_builder *b = test_build(t);
        hx_value *x = input_times(t, FACTORS[i]);
        hx_value *centred = hx_sub(b, x, hx_along(b, HX_OP_MEAN, x, 0));
        hx_value *variance = hx_along(b, HX_OP_MEAN, hx_binary_number(b, HX_OP_POW, centred, 2), 0);
        expect_rescued(t, hx_div(b, centred, hx_unary(b, HX_OP_SQRT, hx_binary_number(b, HX_OP_ADD, variance, 1e-9))));
    }
}

static void test_a_large_residual_stream_is_rescaled(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *stream = input_times(t, 3e4);
    for (int layer = 0; layer < 3; layer++) {
        hx_value *weight = test_random_constant(t, HX_SHAPE(16, 16));
        hx_value *bias = hx_binary_number(b, HX_OP_MUL, test_random_constant(t, HX_SHAPE(16)), 1e4);
        stream = hx_add(b, stream, hx_clamp(b, hx_linear(b, stream, weight, bias), 0, 1e5f));
    }
    hx_value *in[] = {stream, test_random_constant(t, HX_SHAPE(16))};
    expect_rescued(t, hx_emit(b, HX_OP_RMS_NORM, in, 2, &(hx_attr){.norm.epsilon = 1e10f}));
}

static void test_mask_sentinels_shrink(void **state) {
    static const double SENTINELS[] = {-3.4e38, -1e9, -1e5};
    test_context *t = *state;
    for (size_t i = 0; i < HX_COUNT(SENTINELS); i++) {
        hx_builder *b = test_build(t);
        hx_value *scores = input_times(t, 3);
        hx_value *hidden = hx_pad(b, hx_cast(b, test_input(t, HX_BOOL, HX_SHAPE(6, 15)), HX_F32), 1, 1, 0, 0);
        hx_value *mask = hx_binary_number(b, HX_OP_MUL, hidden, SENTINELS[i]);
        expect_rescued(t, hx_along(b, HX_OP_SOFTMAX, hx_add(b, scores, hx_add(b, mask, mask)), 1));
    }
}

static void test_angles_of_late_positions_stay_exact(void **state) {
    test_context *t = *state;
    for (int as_matmul = 0; as_matmul < 2; as_matmul++) {
        hx_builder *b = test_build(t);
        hx_value *steps = hx_binary_number(b, HX_OP_MUL, test_input(t, HX_I64, HX_SHAPE(9)), 2003);
        hx_value *positions = hx_unsqueeze(b, hx_cast(b, hx_binary_number(b, HX_OP_SUB, steps, 3000), HX_F32), 0);
        hx_value *frequencies = test_random_constant(t, HX_SHAPE(8, 1));
        hx_value *angles =
            as_matmul ? hx_matmul(b, frequencies, positions, false, false) : hx_mul(b, positions, frequencies);
        expect_rescued(t, hx_unary(b, HX_OP_COS, hx_concat(b, (hx_value *[]){angles, angles}, 2, 0)));
    }
}

static void test_an_angle_that_is_returned_is_not_reduced(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *angles = hx_binary_number(b, HX_OP_MUL, hx_cast(b, test_input(t, HX_I64, HX_SHAPE(9)), HX_F32), 7.5);
    hx_add_output(b, hx_unary(b, HX_OP_SIN, angles));
    expect_same_when_legal(t, test_finish(t, angles));
}

static void test_a_large_factor_is_no_sentinel(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *scores = hx_binary_number(b, HX_OP_MUL, input_times(t, 1e-4), 1e5);
    expect_rescued(t, hx_along(b, HX_OP_SOFTMAX, scores, 1));
}

static void test_a_sentinel_that_is_returned_stays(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *x = input_times(t, 2);
    hx_value *masked = hx_where(b, test_input(t, HX_BOOL, HX_SHAPE(16)), x, hx_f32(b, -INFINITY));
    hx_add_output(b, hx_along(b, HX_OP_SOFTMAX, masked, 1));
    expect_same_when_legal(t, test_finish(t, masked));
}

static void test_what_cannot_fit_stays_in_float32(void **state) {
    test_context *t = *state;
    for (int factor = 20; factor <= 200; factor += 180) {
        hx_builder *b = test_build(t);
        hx_graph *graph = test_finish(t, hx_unary(b, HX_OP_ATAN, hx_unary(b, HX_OP_EXP, input_times(t, factor))));
        hx_graph *legal = legalized(t, graph, test_random_inputs(t, graph), NULL);
        assert_int_equal(legal->node_count, 3);
        assert_null(legal->nodes[0]->constraint.reason);
        for (size_t n = 1; n < 3; n++)
            assert_non_null(strstr(legal->nodes[n]->constraint.reason, factor == 20 ? "65504" : "infinity"));
        hx_graph_destroy(legal);
        hx_graph_destroy(graph);
    }
}

static void test_a_graph_that_fits_is_left_alone(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *x = input_times(t, 100);
    hx_graph *graph = test_finish(t, hx_unary(b, HX_OP_SQRT, hx_mul(b, x, x)));
    hx_graph *legal = legalized(t, graph, test_random_inputs(t, graph), NULL);
    assert_int_equal(legal->node_count, graph->node_count);
    hx_graph_destroy(legal);
    hx_graph_destroy(graph);
}

static void test_taps_that_see_only_padding_are_dropped(void **state) {
    test_context *t = *state;
    hx_builder *b = test_build(t);
    hx_value *in[2] = {test_input(t, HX_F32, HX_SHAPE(1, 6, 7, 2))};
    in[1] = test_random_constant(t, HX_SHAPE(4, 3, 3, 2));
    hx_window window = {.stride = {1, 1}, .dilation = {6, 6}, .pad_before = {6, 6}, .pad_after = {6, 6}, .groups = 1};
    hx_graph *graph = test_finish(t, hx_emit(b, HX_OP_CONV, in, 2, &(hx_attr){.window = window}));
    hx_graph *legal = legalized(t, graph, NULL, NULL);
    assert_string_equal(hx_shape_text(&legal->nodes[0]->in[1]->type.shape).text, "[4,1,3,2]");
    hx_graph_destroy(legal);
    expect_same_when_legal(t, graph);
}

/* The dtype in which the legal graph multiplies an input by `factor`. */
static hx_dtype dtype_of_product(test_context *t, hx_dtype dtype, double factor, bool has_sample) {
    hx_builder *b = test_build(t);
    hx_graph *graph = test_finish(t, hx_binary_number(b, HX_OP_MUL, test_input(t, dtype, HX_SHAPE(16)), factor));
    hx_graph *legal = legalized(t, graph, has_sample ? test_random_inputs(t, graph) : NULL, NULL);
    test_expect_same_results(t, graph, legal, 999);
    const hx_node *last = legal->outputs[0]->producer;
    hx_dtype used = last->in[0]->type.dtype;
    hx_graph_destroy(legal);
    hx_graph_destroy(graph);
    return used;
}

static void test_integers_narrow_only_within_known_bounds(void **state) {
    assert_int_equal(dtype_of_product(*state, HX_I64, 1000, true), HX_I32);
    assert_int_equal(dtype_of_product(*state, HX_I64, 1000, false), HX_I64);
    assert_int_equal(dtype_of_product(*state, HX_I64, 2654435761.0, true), HX_I64);
    assert_int_equal(dtype_of_product(*state, HX_U8, 200, true), HX_U8);
}

static int begin(void **state) {
    *state = test_malloc(sizeof(test_context));
    test_begin(*state, 1);
    return 0;
}

static int end(void **state) {
    test_end(*state);
    test_free(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_case_keeps_its_results),
        cmocka_unit_test(test_equivalent_forms_are_equivalent),
        cmocka_unit_test(test_random_graphs_keep_their_results),
        cmocka_unit_test(test_written_out_norms_are_rescaled),
        cmocka_unit_test(test_a_large_residual_stream_is_rescaled),
        cmocka_unit_test(test_mask_sentinels_shrink),
        cmocka_unit_test(test_angles_of_late_positions_stay_exact),
        cmocka_unit_test(test_an_angle_that_is_returned_is_not_reduced),
        cmocka_unit_test(test_a_large_factor_is_no_sentinel),
        cmocka_unit_test(test_a_sentinel_that_is_returned_stays),
        cmocka_unit_test(test_what_cannot_fit_stays_in_float32),
        cmocka_unit_test(test_a_graph_that_fits_is_left_alone),
        cmocka_unit_test(test_taps_that_see_only_padding_are_dropped),
        cmocka_unit_test(test_integers_narrow_only_within_known_bounds),
    };
    return cmocka_run_group_tests(tests, begin, end);
}
