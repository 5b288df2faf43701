/* The rewrites of attention over a KV cache, against the interpreter, with no QNN involved. */
#include "support/support.h"

#include <math.h>

#include "npu/choices/choices.h"
#include "npu/legalize/steps.h"
#include "npu/partition/lengths.h"

enum { BATCH = 2, HEADS = 6, GROUPS = 2, SIZE = 4, LENGTH = 16 };
typedef enum mask_kind { CAUSAL, CAUSAL_FINITE, WINDOW, PAST_ONLY, BIAS_BY_HEAD, MASK_KINDS } mask_kind;

static hx_value *build_mask(test_context *t, mask_kind kind, hx_value *positions) {
    hx_builder *b = &t->builder;
    hx_value *last = hx_unsqueeze(b, positions, 1), *columns = hx_iota(b, HX_I64, LENGTH);
    hx_value *visible = hx_binary(b, kind == PAST_ONLY ? HX_OP_LT : HX_OP_LE, columns, last);
    if (kind == WINDOW)
        visible = hx_binary(b, HX_OP_MIN, visible, hx_binary(b, HX_OP_LT, hx_add_number(b, last, -3), columns));
    hx_value *mask = hx_where(b, visible, hx_f32(b, 0), hx_f32(b, kind == CAUSAL_FINITE ? -3e38 : -INFINITY));
    return kind == BIAS_BY_HEAD ? hx_add(b, mask, test_random_constant(t, HX_SHAPE(HEADS, 1, LENGTH))) : mask;
}

static hx_value *written_cache(test_context *t, const char *name, hx_value *positions) {
    hx_builder *b = &t->builder;
    hx_type type = {HX_F32, HX_SHAPE(BATCH, GROUPS, LENGTH, SIZE)};
    hx_value *cache = hx_add_variable(b, HX_STATE, name, type, test_random_data(t, &type), NULL);
    hx_value *in[] = {cache, positions, test_input(t, HX_F32, HX_SHAPE(BATCH, GROUPS, hx_count(positions), SIZE))};
    hx_value *updated = hx_emit(b, HX_OP_SCATTER, in, 3, &(hx_attr){.index.axis = 2});
    hx_set_update(b, cache, updated);
    return updated;
}

/* The positions are the first input. The cache starts with noise, so a stale position that is read shows. */
static hx_graph *build_attention(test_context *t, mask_kind kind, int64_t rows) {
    hx_builder *b = test_build(t);
    hx_value *positions = test_input(t, HX_I64, HX_SHAPE(rows));
    hx_value *in[4] = {test_input(t, HX_F32, HX_SHAPE(BATCH, HEADS, rows, SIZE))};
    in[1] = written_cache(t, "keys", positions);
    in[2] = written_cache(t, "values", positions);
    in[3] = build_mask(t, kind, positions);
    return test_finish(t, hx_emit(b, HX_OP_ATTENTION, in, 4, &(hx_attr){.attention.scale = 2}));
}

static void expect_same_at_any_positions(test_context *t, const hx_graph *expected, const hx_graph *actual) {
    for (int trial = 0; trial < 12; trial++) {
        void **inputs = test_random_inputs(t, expected); /* its positions are 0 to 3, so they often repeat */
        for (int64_t i = 0; trial % 2 && i < hx_count(expected->inputs[0]); i++)
            ((int64_t *)inputs[0])[i] = test_random_int(t, 0, LENGTH - 1);
        test_expect_outputs(expected, test_run_reference(t, expected, inputs), test_run_reference(t, actual, inputs),
                            110);
    }
}

static void attention_beside_the_cache_is_the_same(void **state) {
    (void)state;
    static const char *const forms[] = {"cache-attention=beside", "cache-attention=by-head"};
    for (int i = 0; i < MASK_KINDS * 4; i++) {
        test_context t;
        test_begin(&t, (uint64_t)i);
        hx_graph *graph = build_attention(&t, (mask_kind)(i / 4), i % 2 ? 5 : 1), *split;
        hx_choices choices = {0};
        EXPECT_OK(&t, hx_parse_selection((hx_strings){&forms[i / 2 % 2], 1}, &choices.selected, &t.error));
        EXPECT_OK(&t, hx_rewrite(graph, &(hx_rewriter){0}, &split, &t.error));
        EXPECT_OK(&t, hx_attend_beside_caches(&split, &(hx_legalize_options){.choices = &choices}, &t.error));
        assert_int_equal(test_count_op(split, HX_OP_SOFTMAX), i / 2 % 2 ? GROUPS : 1);
        expect_same_at_any_positions(&t, graph, split);
        hx_graph_destroy(split);
        hx_graph_destroy(graph);
        test_end(&t);
    }
}

/* A causal mask, with or without a window, bounds the positions. Any other mask must keep the whole length. */
static void a_shorter_length_is_the_same_at_the_positions_that_it_holds(void **state) {
    (void)state;
    enum { SHORT_LENGTH = 4 };
    for (int i = 0; i < MASK_KINDS * 2; i++) {
        test_context t;
        test_begin(&t, (uint64_t)i);
        mask_kind kind = (mask_kind)(i / 2);
        hx_graph *graph = build_attention(&t, kind, i % 2 ? 5 : 1), *shorter;
        EXPECT_OK(&t, hx_rewrite(graph, &(hx_rewriter){0}, &shorter, &t.error));
        EXPECT_OK(&t, hx_attend_beside_caches(&shorter, &(hx_legalize_options){0}, &t.error));
        bool is_bounded = false;
        for (size_t n = 0; n < shorter->node_count; n++) is_bounded |= hx_last_positions(shorter->nodes[n]) != NULL;
        assert_int_equal(is_bounded, kind == CAUSAL || kind == CAUSAL_FINITE || kind == WINDOW);
        EXPECT_OK(&t, hx_shorten_attention(&shorter, SHORT_LENGTH, &t.error));
        assert_true(hx_graph_macs(shorter) < hx_graph_macs(graph));
        test_expect_same_results(&t, graph, shorter, 110); /* at random positions from 0 to 3 */
        hx_graph_destroy(shorter);
        hx_graph_destroy(graph);
        test_end(&t);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_beside_the_cache_is_the_same),
        cmocka_unit_test(a_shorter_length_is_the_same_at_the_positions_that_it_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
