#include <math.h>

#include "base/buffer.h"
#include "ir/rewrite.h"
#include "passes/passes.h"
#include "passes/products.h"
#include "support/support.h"
#include "verify/match.h"

typedef hx_status pass_fn(hx_graph **graph, hx_error *error);

static hx_graph *after_pass(test_context *t, const hx_graph *graph, pass_fn *pass) {
    hx_graph *copy;
    EXPECT_OK(t, hx_rewrite(graph, &(hx_rewriter){0}, &copy, &t->error));
    EXPECT_OK(t, pass(&copy, &t->error));
    test_expect_same_results(t, graph, copy, 100);
    return copy;
}

/* Ends the graph, checks the ops that the pass leaves, and starts the next. */
static void expect_ops_after(test_context *t, pass_fn *pass, hx_value *output, const char *ops) {
    hx_graph *graph = test_finish(t, output), *simple = after_pass(t, graph, pass);
    hx_buffer found = {0};
    for (size_t i = 0; i < simple->node_count; i++)
        hx_buffer_printf(&found, "%s%s", i ? " " : "", hx_op_name(simple->nodes[i]->op));
    assert_string_equal(hx_buffer_text(&found), ops);
    hx_buffer_free(&found);
    hx_graph_destroy(graph);
    hx_graph_destroy(simple);
    test_build(t);
}

static void expect_ops(test_context *t, hx_value *output, const char *ops) {
    expect_ops_after(t, hx_simplify, output, ops);
}

/* A 3x3 convolution between channels-first tensors, as the importer writes it. */
static hx_value *conv(test_context *t, hx_value *x, int64_t channels) {
    hx_builder *b = &t->builder;
    hx_attr attr = {
        .window = {.stride = {1, 1}, .dilation = {1, 1}, .pad_before = {1, 1}, .pad_after = {1, 1}, .groups = 1}};
    hx_value *in[] = {hx_move_axis(b, x, 1, -1), test_random_constant(t, HX_SHAPE(channels, 3, 3, hx_dim(x, 1)))};
    return hx_move_axis(b, hx_emit(b, HX_OP_CONV, in, 2, &attr), -1, 1);
}

static hx_value *image(test_context *t) { return test_input(t, HX_F32, HX_SHAPE(2, 4, 5, 6)); }

static hx_value *batch_norm(test_context *t, hx_value *x) {
    hx_value *scaled = hx_mul(&t->builder, x, test_random_constant(t, HX_SHAPE(hx_dim(x, 1), 1, 1)));
    return hx_add(&t->builder, scaled, test_random_constant(t, HX_SHAPE(hx_dim(x, 1), 1, 1)));
}

GRAPH_TEST(a_network_keeps_only_its_outer_permutes) {
    hx_value *x = hx_clamp(b, batch_norm(t, conv(t, image(t), 4)), 0, INFINITY);
    hx_value *gate = hx_unary(b, HX_OP_SIGMOID, batch_norm(t, conv(t, hx_reduce(b, HX_OP_MEAN, x, 12), 4)));
    hx_value *parts[] = {hx_mul(b, x, gate), hx_slice(b, x, 1, 1, 2, 1)};
    expect_ops(t, conv(t, hx_pad(b, hx_concat(b, parts, 2, 1), 2, 1, 0, 0), 3),
               "permute conv clamp mean conv sigmoid mul slice concat conv permute");

    x = hx_reshape(b, conv(t, image(t), 8), HX_SHAPE(2, 2, 2, 2, 5, 6)); /* a pixel shuffle */
    x = hx_reshape(b, hx_permute(b, x, (int[]){0, 1, 4, 2, 5, 3}), HX_SHAPE(2, 2, 10, 12));
    expect_ops(t, conv(t, hx_unary(b, HX_OP_TANH, x), 3), "permute conv tanh reshape permute reshape conv permute");

    x = hx_transpose(b, hx_reshape(b, conv(t, image(t), 8), HX_SHAPE(2, 8, 30)), 1, 2); /* patches to tokens */
    expect_ops(t, x, "permute conv reshape");
    hx_builder_discard(b);
}

GRAPH_TEST(only_what_is_per_channel_and_unshared_is_folded) {
    hx_value *x = conv(t, image(t), 4);
    expect_ops(t, hx_mul(b, x, test_random_constant(t, HX_SHAPE(6))), "permute conv mul permute");
    x = conv(t, image(t), 4);
    expect_ops(t, hx_sub(b, batch_norm(t, x), x), "permute conv mul add sub permute");
    expect_ops(t, hx_add_number(b, conv(t, image(t), 4), -INFINITY), "permute conv add permute");
    expect_ops(t, conv(t, hx_pad(b, image(t), 2, 1, 0, 0.5), 3), "pad permute conv permute");
    x = hx_matmul(b, image(t), test_random_constant(t, HX_SHAPE(6, 3)), false, false);
    expect_ops(t, hx_sub(b, hx_binary_number(b, HX_OP_DIV, x, 3), test_random_constant(t, HX_SHAPE(3))), "linear");
    hx_builder_discard(b);
}

GRAPH_TEST(identities_go) {
    hx_value *x = image(t), *y = hx_unary(b, HX_OP_DETACH, hx_mul_number(b, hx_add_number(b, x, 0), 1));
    expect_ops(t, hx_cast(b, hx_cast(b, y, HX_F64), HX_F32), "");
    expect_ops(t, hx_cast(b, hx_cast(b, image(t), HX_F16), HX_F32), "cast cast");
    expect_ops(t, hx_clamp(b, hx_binary_number(b, HX_OP_MAX, image(t), -0.5), -1, 0.5f), "clamp");
    expect_ops(t, hx_clamp(b, hx_clamp(b, image(t), -1, -0.5f), 0, 1), "clamp clamp");
    hx_value *joined = hx_concat(b, (hx_value *[]){image(t), image(t)}, 2, 1);
    expect_ops(t, hx_slice(b, joined, 1, 4, 4, 1), "");
    joined = hx_concat(b, (hx_value *[]){image(t), image(t)}, 2, 1);
    expect_ops(t, hx_slice(b, hx_slice(b, joined, 1, 1, 6, 1), 1, 4, 3, -2), "concat slice");
    expect_ops(t, hx_gather(b, image(t), hx_iota(b, HX_I64, 3), 2), "slice");
    hx_builder_discard(b);
}

static hx_value *written_out_norm(test_context *t, bool centred, int axis) {
    hx_builder *b = &t->builder;
    hx_value *x = image(t);
    if (centred) x = hx_sub(b, x, hx_along(b, HX_OP_MEAN, x, axis));
    hx_value *variance = hx_add_number(b, hx_along(b, HX_OP_MEAN, hx_binary_number(b, HX_OP_POW, x, 2), axis), 1e-3);
    hx_value *normal =
        centred ? hx_div(b, x, hx_unary(b, HX_OP_SQRT, variance)) : hx_mul(b, x, hx_unary(b, HX_OP_RSQRT, variance));
    return hx_mul(b, test_random_constant(t, HX_SHAPE(6)), normal);
}

static hx_value *written_out_gelu(test_context *t, double cubic) {
    hx_builder *b = &t->builder;
    hx_value *x = image(t), *half = hx_mul_number(b, x, 0.5);
    hx_value *inner =
        hx_mul_number(b, hx_add(b, x, hx_mul_number(b, hx_binary_number(b, HX_OP_POW, x, 3), cubic)), sqrt(2 / M_PI));
    return hx_mul(b, half, hx_add_number(b, hx_unary(b, HX_OP_TANH, inner), 1));
}

static hx_value *written_out_attention(test_context *t, bool returns_weights) {
    hx_builder *b = &t->builder;
    hx_value *query = image(t), *key = image(t), *value = image(t);
    hx_value *scores = hx_binary_number(b, HX_OP_DIV, hx_matmul(b, query, hx_transpose(b, key, 2, 3), false, false), 3);
    hx_value *weights = hx_along(b, HX_OP_SOFTMAX, hx_add(b, scores, test_random_constant(t, HX_SHAPE(5, 5))), -1);
    if (returns_weights) hx_add_output(b, weights);
    return hx_matmul(b, weights, value, false, false);
}

GRAPH_TEST(written_out_ops_are_recognised_and_near_misses_are_not) {
    expect_ops(t, written_out_norm(t, true, 3), "layer_norm");
    expect_ops(t, written_out_norm(t, false, 3), "rms_norm");
    expect_ops(t, written_out_norm(t, false, 2), "mul mean add rsqrt mul mul");
    expect_ops(t, written_out_gelu(t, 0.044715), "gelu");
    expect_ops(t, written_out_gelu(t, 0.0447), "mul mul mul mul add mul tanh add mul");
    hx_value *x = image(t);
    expect_ops(t, hx_binary_number(b, HX_OP_DIV, hx_mul(b, x, hx_clamp(b, hx_add_number(b, x, 3), 0, 6)), 6),
               "hardswish");
    x = image(t);
    expect_ops(t, hx_mul(b, hx_unary(b, HX_OP_SIGMOID, x), x), "silu");
    x = image(t);
    expect_ops(t, hx_mul(b, hx_unary(b, HX_OP_SIGMOID, hx_mul_number(b, x, 1.702)), x), "mul sigmoid mul");
    expect_ops(t, written_out_attention(t, false), "attention");
    expect_ops(t, written_out_attention(t, true), "matmul div add softmax matmul");
    hx_builder_discard(b);
}

static hx_value *random_reshape(test_context *t, hx_value *x) {
    hx_shape shape = {0};
    for (int64_t left = hx_count(x); left > 1 || shape.rank == 0;) {
        int64_t length = shape.rank == 5 ? left : test_random_int(t, 1, 12);
        if (left % length) continue;
        shape.dims[shape.rank++] = length;
        left /= length;
    }
    return hx_reshape(&t->builder, x, shape);
}

static hx_value *random_step(test_context *t, hx_value *x, hx_value *earlier) {
    hx_builder *b = &t->builder;
    int axis = (int)test_random_int(t, 0, hx_rank(x) - 1), other = (int)test_random_int(t, 0, hx_rank(x) - 1);
    hx_shape thin = x->type.shape;
    thin.dims[axis] = thin.dims[other] = 1;
    hx_value *partner =
        hx_count(earlier) == hx_count(x) ? hx_reshape(b, earlier, x->type.shape) : hx_unary(b, HX_OP_SIN, x);
    switch (test_random_int(t, 0, 12)) {
    case 0:
    case 1: return hx_transpose(b, x, axis, other);
    case 2: return hx_move_axis(b, x, axis, other);
    case 3:
    case 4: return random_reshape(t, x);
    case 5: return hx_add(b, x, partner);
    case 6: return hx_mul(b, test_random_constant(t, thin), x);
    case 7: return hx_sub(b, x, hx_expand(b, hx_reduce(b, HX_OP_AMAX, x, 1 << axis | 1 << other), x->type.shape));
    case 8: return hx_count(x) < 2000 ? hx_concat(b, (hx_value *[]){x, partner}, 2, axis) : x;
    case 9: return hx_slice(b, x, axis, hx_dim(x, axis) - 1, (hx_dim(x, axis) + 1) / 2, -2);
    case 10: return hx_pad(b, x, axis, 1, 0, 0.5);
    case 11: return hx_along(b, HX_OP_SOFTMAX, x, axis);
    default: return hx_where(b, hx_binary(b, HX_OP_LT, x, test_random_constant(t, thin)), x, partner);
    }
}

typedef struct origin_check {
    test_context *t;
    hx_table seen; /* each source's tensor in the first graph */
    size_t compared;
    bool compares;
} origin_check;

static hx_status check_origins(void *user, const hx_value *value, const void *data, hx_error *error) {
    origin_check *check = user;
    hx_arena *arena = &check->t->ir.arena;
    for (const hx_origin *origin = value->origins; origin; origin = origin->next) {
        hx_match match = {value, origin};
        float *reals = hx_to_pytorch(arena, &match, hx_reals_of(arena, &value->type, data));
        if (!check->compares && !hx_table_put_text(&check->seen, origin->source->name, reals))
            return hx_fail_memory(error);
        hx_type type = {HX_F32, *hx_pytorch_shape(&match)};
        assert_true(test_sqnr_db(&type, hx_table_get_text(&check->seen, origin->source->name), reals) > 100);
        check->compared += check->compares;
    }
    return HX_OK;
}

GRAPH_TEST(random_graphs_keep_their_results_and_origins) {
    enum { GRAPHS = 400, STEPS = 10 };
    size_t compared = 0;
    for (int round = 0; round < GRAPHS; round++) {
        hx_value *values[STEPS + 1] = {test_input(t, HX_F32, HX_SHAPE(2, test_random_int(t, 1, 3), 4, 3))};
        for (int i = 1; i <= STEPS; i++) {
            values[i] = random_step(t, values[i - 1], values[test_random_int(t, 0, i - 1)]);
            hx_source source = {hx_arena_printf(&t->ir.arena, "step_%d", i), "", "", ""};
            hx_add_origin(b, values[i], hx_arena_copy(&t->ir.arena, &source, 1, sizeof source), 0);
        }
        hx_graph *graph = test_finish(t, values[STEPS]), *simple = after_pass(t, graph, hx_simplify);
        origin_check check = {t, {.arena = &t->ir.arena}};
        hx_reference_call call = {(const void *const *)test_random_inputs(t, graph), .observe = check_origins,
                                  .user = &check};
        EXPECT_OK(t, hx_reference_run(graph, &call, &t->error));
        check.compares = true;
        EXPECT_OK(t, hx_reference_run(simple, &call, &t->error));
        compared += check.compared;
        hx_graph_destroy(graph);
        hx_graph_destroy(simple);
        test_build(t);
    }
    assert_true(compared > GRAPHS * STEPS * 9 / 10);
    hx_builder_discard(b);
}

static void expect_moved(test_context *t, hx_value *output, const char *ops) {
    expect_ops_after(t, hx_shrink_products, output, ops);
}

static hx_value *linear(test_context *t, hx_value *x, int64_t outputs) {
    hx_value *weight = test_random_constant(t, HX_SHAPE(outputs, hx_dim(x, -1)));
    return hx_linear(&t->builder, x, weight, test_random_constant(t, HX_SHAPE(outputs)));
}

static hx_value *mixing_conv(test_context *t, hx_value *x, int64_t side, int64_t stride) {
    hx_attr attr = {.window = {.stride = {stride, stride}, .dilation = {1, 1}, .groups = 1}};
    hx_value *in[] = {x, test_random_constant(t, HX_SHAPE(32, side, side, hx_dim(x, -1))),
                      test_random_constant(t, HX_SHAPE(32))};
    return hx_emit(&t->builder, HX_OP_CONV, in, 3, &attr);
}

static hx_value *pixels(test_context *t, int64_t side, int64_t channels) {
    return test_input(t, HX_F32, HX_SHAPE(1, side, side, channels));
}

static hx_value *resized(test_context *t, hx_value *x, int mode) {
    float scale = (float)hx_dim(x, 1) / 16;
    hx_attr attr = {.resize = {mode, HX_HALF_PIXEL, {16, 16}, {scale, scale}}};
    return hx_emit(&t->builder, HX_OP_RESIZE, &x, 1, &attr);
}

static hx_value *picked(test_context *t, int64_t rows, int64_t picks) {
    hx_builder *b = &t->builder;
    hx_value *indices = hx_binary_number(b, HX_OP_REM, hx_iota(b, HX_I64, picks), (double)rows);
    return hx_gather(b, test_input(t, HX_F32, HX_SHAPE(rows, 64)), indices, 0);
}

GRAPH_TEST(a_product_moves_ahead_of_what_repeats_its_rows) {
    for (int mode = HX_NEAREST; mode <= HX_CUBIC; mode++)
        expect_moved(t, mixing_conv(t, resized(t, pixels(t, 5, 48), mode), 1, 1), "linear resize");
    expect_moved(t, linear(t, picked(t, 10, 200), 32), "linear gather");
    expect_moved(t, linear(t, linear(t, pixels(t, 16, 16), 64), 32), "linear");

    hx_value *tokens = linear(t, test_input(t, HX_F32, HX_SHAPE(16, 8)), 64);
    hx_value *parts[] = {pixels(t, 16, 3), resized(t, hx_reshape(b, tokens, HX_SHAPE(1, 4, 4, 64)), HX_LINEAR),
                         pixels(t, 16, 5), hx_expand(b, pixels(t, 1, 40), HX_SHAPE(1, 16, 16, 40))};
    expect_moved(t, mixing_conv(t, hx_concat(b, parts, 4, 3), 1, 1),
                 "linear reshape resize linear expand add concat linear add");
    hx_builder_discard(b);
}

GRAPH_TEST(a_product_stays_where_moving_is_wrong_or_costs_more) {
    expect_moved(t, mixing_conv(t, resized(t, pixels(t, 5, 48), HX_LINEAR), 3, 1), "resize conv");
    expect_moved(t, mixing_conv(t, resized(t, pixels(t, 5, 48), HX_LINEAR), 1, 2), "resize conv");
    expect_moved(t, mixing_conv(t, resized(t, pixels(t, 32, 48), HX_LINEAR), 1, 1), "resize conv");
    expect_moved(t, linear(t, picked(t, 400, 200), 32), "gather linear");
    expect_moved(t, linear(t, hx_gather(b, pixels(t, 16, 64), hx_iota(b, HX_I64, 64), 3), 32), "gather linear");
    expect_moved(t, linear(t, linear(t, pixels(t, 16, 64), 8), 64), "linear linear");
    hx_value *halves[] = {picked(t, 10, 200), picked(t, 20, 200)};
    expect_moved(t, linear(t, hx_concat(b, halves, 2, 0), 32), "gather gather concat linear");
    hx_builder_discard(b);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_network_keeps_only_its_outer_permutes),
        cmocka_unit_test(only_what_is_per_channel_and_unshared_is_folded),
        cmocka_unit_test(identities_go),
        cmocka_unit_test(written_out_ops_are_recognised_and_near_misses_are_not),
        cmocka_unit_test(random_graphs_keep_their_results_and_origins),
        cmocka_unit_test(a_product_moves_ahead_of_what_repeats_its_rows),
        cmocka_unit_test(a_product_stays_where_moving_is_wrong_or_costs_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
