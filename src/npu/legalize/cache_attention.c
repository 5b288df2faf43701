/* Rewrites attention over a KV cache so that HTP reads the old cache where it lies, and never copies it.
 *
 * A row of scores has a column for each position of the old cache, and then one for each new row. The mask hides the
 * old columns that this call overwrites. All layers have the same mask, so it is built once.
 *
 *     weights = softmax(concat(q @ old_keys.T, q @ new_keys.T) + mask)
 *     result  = weights[old] @ old_values + weights[new] @ new_values */
#include <math.h>

#include "ir/cache.h"
#include "npu/choices/choices.h"
#include "npu/legalize/caches.h"

enum { COPY, BESIDE, BY_HEAD }; /* the values of HX_CHOICE_CACHE_ATTENTION */
enum { HEAD_AXIS = 1, ROW_AXIS = 2, LAST_AXIS = 3 };

/* The mask's number for a hidden column. It is finite, so that a row with no visible column gives no NaN. */
#define HIDDEN (-1e30)
/* A model's own number for a hidden column is at most this. */
#define SURELY_HIDDEN (-1e9)

typedef struct joined_mask {
    hx_value *addend; /* broadcasts to [batch, heads, queries, old and new positions] */
    hx_value *blind;  /* flags the queries that see no key; NULL if there can be none */
} joined_mask;

typedef struct splitter {
    const hx_legalize_options *options;
    hx_table masks; /* a joined_mask for each mask and positions */
} splitter;

/* An int32 vector that is 1 at the positions, and 0 elsewhere. */
static hx_value *mark_positions(hx_builder *b, hx_value *positions, int64_t length) {
    hx_value *in[] = {hx_full(b, HX_I32, HX_SHAPE(length), 0), positions, hx_full(b, HX_I32, positions->type.shape, 1)};
    return hx_emit(b, HX_OP_SCATTER, in, 3, &(hx_attr){0});
}

/* An int32 vector that is 1 for each new row whose position a later row has too. */
static hx_value *mark_repeats(hx_builder *b, hx_value *positions) {
    hx_value *order = hx_iota(b, HX_I32, hx_count(positions));
    hx_value *is_later = hx_binary(b, HX_OP_LT, hx_unsqueeze(b, order, 1), order);
    hx_value *is_same = hx_binary(b, HX_OP_EQ, hx_unsqueeze(b, positions, 1), positions);
    hx_value *repeats = hx_cast(b, hx_binary(b, HX_OP_MIN, is_same, is_later), HX_I32);
    return hx_squeeze(b, hx_along(b, HX_OP_AMAX, repeats, 1), 1);
}

/* Flags the columns that hold what the updated cache holds. A single new row gets its 0 from the scatter, because HTP
 * gives garbage for a constant 0 that is concatenated to int32s. */
static hx_value *current_columns(hx_builder *b, hx_value *positions, int64_t length) {
    bool is_single = hx_count(positions) == 1;
    hx_value *stale = mark_positions(b, positions, length + is_single);
    if (!is_single) stale = hx_concat(b, (hx_value *[]){stale, mark_repeats(b, positions)}, 2, 0);
    return hx_not(b, hx_raise_rank(b, stale, 4));
}

/* Appends a column for each new row, which is a copy of the column at that row's position. */
static hx_value *with_new_columns(hx_builder *b, hx_value *mask, hx_value *positions) {
    mask = hx_raise_rank(b, mask, 4);
    return hx_concat(b, (hx_value *[]){mask, hx_gather(b, mask, positions, LAST_AXIS)}, 2, LAST_AXIS);
}

/* Whether `visible` is the causal mask of these positions, under which each query sees at least its own key. */
static bool is_causal(const hx_value *visible, const hx_value *positions) {
    const hx_node *test = hx_causal_test(visible);
    const hx_value *last = test ? test->in[1] : NULL;
    while (last && last != positions && hx_made_by(last, HX_OP_RESHAPE)) last = last->producer->in[0];
    return last == positions;
}

static joined_mask join_mask(hx_builder *b, hx_value *mask, hx_value *positions) {
    hx_value *current = current_columns(b, positions, hx_dim(mask, -1));
    double hidden = 0;
    hx_value *visible = hx_visible_keys(b, mask, &hidden);
    bool sees_itself = visible && is_causal(visible, positions);
    if (visible && hidden <= (sees_itself ? SURELY_HIDDEN : -INFINITY)) {
        hx_value *shown = hx_binary(b, HX_OP_MIN, with_new_columns(b, visible, positions), current);
        hx_value *blind = sees_itself ? NULL : hx_not(b, hx_along(b, HX_OP_AMAX, visible, -1));
        return (joined_mask){hx_where(b, shown, hx_f32(b, 0), hx_f32(b, HIDDEN)), blind};
    }
    hx_value *blind = hx_binary_number(b, HX_OP_EQ, hx_along(b, HX_OP_AMAX, mask, -1), -INFINITY);
    mask = with_new_columns(b, hx_where(b, blind, hx_f32(b, 0), mask), positions);
    return (joined_mask){hx_where(b, current, mask, hx_f32(b, -INFINITY)), blind};
}

static joined_mask mask_for(hx_builder *b, splitter *s, hx_value *mask, hx_value *positions) {
    s->masks.arena = &b->scratch;
    uint64_t key = (uint64_t)mask->id << 32 | positions->id;
    const joined_mask *known = hx_table_get(&s->masks, key);
    if (known) return *known;
    joined_mask joined = join_mask(b, mask, positions);
    joined_mask *kept = hx_arena_copy(&b->scratch, &joined, 1, sizeof joined);
    if (!kept || !hx_table_put(&s->masks, key, kept)) hx_builder_fail_memory(b);
    return joined;
}

/* Query heads that share a key and value head are stacked as the rows of one product. This stacks a mask likewise. */
static hx_value *stack_mask(hx_builder *b, hx_value *mask, const hx_value *query, int64_t groups) {
    int64_t batch = hx_dim(mask, 0), heads = hx_dim(query, HEAD_AXIS), queries = hx_dim(query, ROW_AXIS);
    int64_t width = hx_dim(mask, LAST_AXIS), sharing = heads / groups;
    if (hx_dim(mask, HEAD_AXIS) == 1 && hx_dim(mask, ROW_AXIS) == 1) return mask;
    if (hx_dim(mask, HEAD_AXIS) == 1) groups = 1;
    mask = hx_expand(b, mask, HX_SHAPE(batch, groups * sharing, queries, width));
    return hx_reshape(b, mask, HX_SHAPE(batch, groups, sharing * queries, width));
}

/* The `index`th of `count` equal parts of the heads. A mask that all heads share stays whole. */
static hx_value *heads_part(hx_builder *b, hx_value *x, int64_t index, int64_t count) {
    int64_t heads = hx_dim(x, HEAD_AXIS);
    return heads == 1 ? x : hx_slice(b, x, HEAD_AXIS, index * (heads / count), heads / count, 1);
}

enum { QUERY, OLD_KEYS, NEW_KEYS, OLD_VALUES, NEW_VALUES, MASK, OPERAND_COUNT };

static hx_value *attend(hx_builder *b, hx_value *const *in) {
    int64_t length = hx_dim(in[OLD_KEYS], ROW_AXIS), rows = hx_dim(in[NEW_KEYS], ROW_AXIS);
    hx_value *scores[2];
    for (int i = 0; i < 2; i++) scores[i] = hx_matmul(b, in[QUERY], in[OLD_KEYS + i], false, true);
    hx_value *weights = hx_along(b, HX_OP_SOFTMAX, hx_add(b, hx_concat(b, scores, 2, LAST_AXIS), in[MASK]), LAST_AXIS);
    hx_value *old = hx_matmul(b, hx_slice(b, weights, LAST_AXIS, 0, length, 1), in[OLD_VALUES], false, false);
    return hx_add(b, old, hx_matmul(b, hx_slice(b, weights, LAST_AXIS, length, rows, 1), in[NEW_VALUES], false, false));
}

static hx_value *attend_in_parts(hx_builder *b, hx_value *const *whole, int64_t count) {
    hx_value **results = (hx_value **)hx_builder_scratch(b, (size_t)count, sizeof *results);
    for (int64_t i = 0; results && i < count; i++) {
        hx_value *in[OPERAND_COUNT];
        for (int k = 0; k < OPERAND_COUNT; k++) in[k] = heads_part(b, whole[k], i, count);
        results[i] = attend(b, in);
    }
    return results ? hx_concat(b, results, (int)count, HEAD_AXIS) : &b->poison;
}

static bool split_attention(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    splitter *s = user;
    if (node->op != HX_OP_ATTENTION || node->input_count < 4 || node->attr.attention.causal) return false;
    if (node->constraint.kind || hx_node_is_quantized(node) || hx_stays_on_cpu(s->options, node)) return false;
    hx_split_cache keys, values;
    if (!hx_find_cache(b, in[1], &keys) || !hx_find_cache(b, in[2], &values)) return false;
    if (keys.axis != ROW_AXIS || values.axis != ROW_AXIS || keys.indices != values.indices) return false;
    int64_t groups = hx_dim(in[1], HEAD_AXIS), length = hx_dim(in[1], ROW_AXIS), rows = hx_count(keys.indices);
    if (rows == 0 || hx_count(node->out[0]) == 0 || hx_dim(in[3], -1) != length) return false;

    /* With several queries, HTP tiles the product of a single head far better than a batch of heads. */
    int64_t queries = hx_dim(in[0], ROW_AXIS);
    int form = hx_choose(s->options->choices, HX_CHOICE_CACHE_ATTENTION,
                         rows >= length ? COPY
                         : queries > 1  ? BY_HEAD
                                        : BESIDE);
    if (form == COPY) return false;
    joined_mask mask = mask_for(b, s, in[3], keys.indices);
    float scale = node->attr.attention.scale;
    hx_value *query = scale == 1 ? in[0] : hx_mul_number(b, in[0], scale);
    hx_shape stacked =
        HX_SHAPE(hx_dim(query, 0), groups, hx_dim(in[0], HEAD_AXIS) / groups * queries, hx_dim(in[0], -1));
    hx_value *operands[OPERAND_COUNT] = {hx_reshape(b, query, stacked), keys.old, keys.rows, values.old, values.rows};
    operands[MASK] = stack_mask(b, mask.addend, in[0], groups);
    hx_value *result =
        hx_reshape(b, attend_in_parts(b, operands, form == BY_HEAD ? groups : 1), node->out[0]->type.shape);
    out[0] = mask.blind ? hx_where(b, mask.blind, hx_f32(b, 0), result) : result;
    return true;
}

hx_status hx_attend_beside_caches(hx_graph **graph, const hx_legalize_options *options, hx_error *error) {
    if (!hx_first_cache_write(*graph)) return HX_OK;
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = split_attention, .user = &(splitter){options}}, error);
}
