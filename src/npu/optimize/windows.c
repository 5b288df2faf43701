/* Turns attention within windows, as in Swin, into one attention over the whole image, with a mask that hides the other
 * windows. HTP pays for each window and head apart, so on a small image that is faster, although it scores more pairs.
 * The tokens then need no sorting into windows, so the rolls and transposes on both sides disappear.
 *
 * Each node is copied, and is also built a second time for the tokens in their original order. That second form is used
 * from the point where the model has put the tokens back in that order. Whichever form is unused is dropped. */
#include <math.h>

#include "npu/optimize/heads.h"
#include "npu/optimize/rewrites.h"
#include "npu/optimize/rows.h"

#define MOST_TOKENS 256

/* A tensor whose leading axes run over tokens, as its token i is token order[i] of `tokens`. */
typedef struct reordered {
    hx_value *tokens; /* NULL if nothing is known */
    hx_value *order;  /* an int32 constant */
    bool is_merged;   /* `tokens` comes from a merged attention */
} reordered;

typedef struct merger {
    const hx_optimize_options *options;
    reordered *values; /* by value id */
} merger;

static bool is_original_order(const hx_value *order) {
    for (int64_t i = 0; i < hx_count(order); i++)
        if (((const int32_t *)order->data)[i] != i) return false;
    return true;
}

/* Whether the tensor has each token once, and no token shares a row with another. */
static bool has_all_tokens(const reordered *r, const hx_value *value) {
    if (!r->tokens || hx_count(r->tokens) != hx_count(value) || hx_row_count(value) % hx_count(r->order)) return false;
    bool seen[MOST_TOKENS] = {0};
    for (int64_t i = 0; i < hx_count(r->order); i++) {
        int32_t token = ((const int32_t *)r->order->data)[i];
        if (seen[token]) return false;
        seen[token] = true;
    }
    return true;
}

/* Follows a permute, slice or concatenation of whole rows, by applying it to the order. */
static reordered follow_move(hx_builder *b, const merger *m, const hx_node *node) {
    int last = hx_rank(node->out[0]) - 1;
    hx_attr attr = node->attr;
    if (node->input_count > 2 || last < 1 || hx_dim(node->in[0], -1) != hx_dim(node->out[0], -1)) return (reordered){0};
    if (node->op == HX_OP_PERMUTE && attr.permute.axes[last] != last) return (reordered){0};
    if (node->op == HX_OP_CONCAT && attr.axis == last) return (reordered){0};
    if (node->op == HX_OP_SLICE && attr.slice.step[last] != 1) return (reordered){0};
    if (node->op == HX_OP_SLICE) attr.slice.length[last] = 1;
    reordered result = {0};
    hx_value *orders[2] = {0};
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *old = node->in[i];
        reordered operand = m->values[old->id];
        if (hx_row_count(old) > MOST_TOKENS) return (reordered){0};
        if (!operand.tokens || hx_count(operand.order) != hx_row_count(old))
            operand = (reordered){hx_mapped(b, old), hx_iota(b, HX_I32, hx_row_count(old))};
        if (i > 0 && operand.tokens != result.tokens) return (reordered){0};
        hx_shape shape = old->type.shape;
        shape.dims[last] = 1;
        orders[i] = hx_reshape(b, operand.order, shape);
        result = operand;
    }
    result.order = hx_emit(b, node->op, orders, node->input_count, &attr);
    return hx_is_constant(result.order) && hx_count(result.order) <= MOST_TOKENS ? result : (reordered){0};
}

static bool is_same_order(const hx_value *a, const hx_value *b) {
    return hx_count(a) == hx_count(b) && memcmp(a->data, b->data, hx_bytes(a)) == 0;
}

/* Whether an operand that broadcasts to `result` has one row, or one for each head of a token. */
static bool is_same_for_each_token(const hx_value *operand, const hx_value *result, int64_t tokens) {
    int64_t rows = hx_row_count(operand);
    return rows == 1 || (rows == hx_dim(operand, -2) && rows * tokens == hx_row_count(result));
}

/* Follows a node that treats each token alike. Its other operands must be the same for every token. */
static reordered follow_rows(hx_builder *b, const merger *m, const hx_node *node) {
    int count = hx_row_operand_count(node);
    reordered result = count ? m->values[node->in[0]->id] : (reordered){0};
    if (!result.tokens || node->input_count > HX_MOST_ROW_OPERANDS) return (reordered){0};
    hx_value *in[HX_MOST_ROW_OPERANDS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *old = node->in[i];
        const reordered *operand = &m->values[old->id];
        in[i] = hx_mapped(b, old);
        if (i >= count || (i > 0 && is_same_for_each_token(old, node->out[0], hx_count(result.order)))) continue;
        bool is_alike = has_all_tokens(operand, old) && is_same_order(operand->order, result.order);
        if (!is_alike || hx_row_count(old) != hx_row_count(node->out[0])) return (reordered){0};
        in[i] = hx_reshape(b, operand->tokens, old->type.shape);
    }
    result.tokens = hx_emit_on_rows(b, node, in);
    return result;
}

/* The mask [1, heads, tokens, tokens] that lets each token see only its window, with the windows' own mask in it.
 * NULL if that mask is too large to fold. */
static hx_value *merged_mask(hx_builder *b, const hx_node *attention, const hx_value *order) {
    int64_t windows = hx_dim(attention->in[0], 0), size = hx_dim(attention->in[0], 2), tokens = windows * size;
    hx_value *own = attention->input_count > 3 ? hx_mapped(b, attention->in[3]) : hx_f32(b, 0);
    int64_t heads = hx_dim(own, -3);
    own = hx_expand(b, own, HX_SHAPE(windows, heads, size, size));
    if (!own->data) return NULL;
    void *data = NULL;
    hx_value *mask = hx_new_constant(b, (hx_type){HX_F32, HX_SHAPE(1, heads, tokens, tokens)}, &data);
    if (!hx_builder_ok(b)) return mask;
    float *merged = data;
    const float *next = own->data;
    for (int64_t i = 0; i < hx_count(mask); i++) merged[i] = -INFINITY;
    for (const int32_t *window = order->data; window < (const int32_t *)order->data + tokens; window += size)
        for (int64_t head = 0; head < heads; head++)
            for (int64_t query = 0; query < size; query++)
                for (int64_t key = 0; key < size; key++)
                    merged[(head * tokens + window[query]) * tokens + window[key]] = *next++;
    return mask;
}

/* Follows an attention whose operands and result are transposed from and to [windows, tokens, heads, features]. */
static reordered follow_attention(hx_builder *b, const merger *m, const hx_node *node) {
    int64_t windows = hx_dim(node->in[0], 0), tokens = windows * hx_dim(node->in[0], 2);
    bool has_fixed_mask = node->input_count < 4 || (hx_is_constant(node->in[3]) && node->in[3]->data);
    if (windows == 1 || node->attr.attention.causal || !has_fixed_mask) return (reordered){0};
    hx_value *in[4] = {0}, *order = NULL;
    for (int i = 0; i < 3; i++) {
        if (!hx_swaps_heads_and_tokens(node->in[i]->producer)) return (reordered){0};
        const hx_value *old = node->in[i]->producer->in[0];
        const reordered *operand = &m->values[old->id];
        if (!has_all_tokens(operand, old) || hx_count(operand->order) != tokens ||
            hx_dim(old, 0) * hx_dim(old, 1) != tokens || (order && !is_same_order(order, operand->order)))
            return (reordered){0};
        order = operand->order;
        hx_value *all = hx_reshape(b, operand->tokens, HX_SHAPE(1, tokens, hx_dim(old, 2), hx_dim(old, 3)));
        in[i] = hx_swap_heads_and_tokens(b, all);
    }
    if (!hx_choose(m->options->choices, HX_CHOICE_MERGE_WINDOWS, true)) return (reordered){0};
    hx_build_for(b, node);
    in[3] = merged_mask(b, node, order);
    if (!in[3]) return (reordered){0};
    return (reordered){hx_swap_heads_and_tokens(b, hx_emit(b, HX_OP_ATTENTION, in, 4, &node->attr)), order, true};
}

static reordered follow(hx_builder *b, const merger *m, const hx_node *node) {
    if (node->op == HX_OP_RESHAPE) return m->values[node->in[0]->id];
    const hx_node *attention = hx_swaps_heads_and_tokens(node) ? hx_made_by(node->in[0], HX_OP_ATTENTION) : NULL;
    if (attention) return hx_may_rewrite(m->options, attention) ? follow_attention(b, m, attention) : (reordered){0};
    reordered by_rows = follow_rows(b, m, node);
    bool moves = node->op == HX_OP_PERMUTE || node->op == HX_OP_SLICE || node->op == HX_OP_CONCAT;
    return by_rows.tokens || !moves ? by_rows : follow_move(b, m, node);
}

static bool merge_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)in;
    const merger *m = user;
    if (node->output_count != 1 || hx_count(node->out[0]) == 0 || !hx_may_rewrite(m->options, node)) return false;
    const hx_value *old = node->out[0];
    reordered result = follow(b, m, node);
    if (!hx_builder_ok(b)) return false;
    if (!result.is_merged || !has_all_tokens(&result, old) || !is_original_order(result.order)) {
        m->values[old->id] = result;
        return false;
    }
    out[0] = hx_reshape(b, result.tokens, old->type.shape);
    return true;
}

hx_status hx_merge_windows(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    hx_arena arena = {.host = hx_graph_host(*graph)};
    merger m = {options, HX_NEW(&arena, reordered, (*graph)->value_count)};
    hx_status status = m.values ? hx_rewrite_in_place(graph, &(hx_rewriter){.node = merge_node, .user = &m}, error)
                                : hx_fail_memory(error);
    hx_arena_free(&arena);
    return status;
}
