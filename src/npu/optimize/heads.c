/* Gives each head of attention a branch of its own, which reads its slice of the projections' channels. Transposing
 * [batch, tokens, heads, features] to heads first, and back, would move data between HTP's tiles, whereas a slice of
 * channels only picks tiles. */
#include "npu/optimize/heads.h"
#include "ir/cache.h"
#include "npu/optimize/rewrites.h"
#include "npu/optimize/rows.h"

#define DEEPEST 8 /* how many nodes before the attention are done by head too */

typedef struct head_pass {
    const hx_optimize_options *options;
    bool changed;
} head_pass;

/* Views [batch, tokens, heads, features] as [1, batch, tokens, channels]. */
static hx_value *as_channels(hx_builder *b, hx_value *x) {
    return hx_reshape(b, x, HX_SHAPE(1, hx_dim(x, -4), hx_dim(x, -3), hx_dim(x, -2) * hx_dim(x, -1)));
}

/* One head of x [batch, tokens, heads, features], as [1, batch, tokens, features]. Nodes that work within a head, as a
 * rotary embedding does, are repeated for the head, so that the tensor never has to take that shape. */
static hx_value *head_of(hx_builder *b, const hx_optimize_options *options, hx_value *x, int64_t head, int depth) {
    if (hx_dim(x, -2) == 1) return as_channels(b, x);
    const hx_node *node = x->producer;
    int count = node && depth && hx_rank(x) == 4 && hx_may_rewrite(options, node) ? hx_row_operand_count(node) : 0;
    if (count == 0 || count > HX_MOST_ROW_OPERANDS || node->op == HX_OP_LINEAR)
        return hx_slice(b, as_channels(b, x), 3, head * hx_dim(x, -1), hx_dim(x, -1), 1);
    hx_value *in[HX_MOST_ROW_OPERANDS] = {0};
    for (int i = 0; i < node->input_count; i++)
        in[i] = i < count && hx_rank(node->in[i]) ? head_of(b, options, node->in[i], head, depth - 1) : node->in[i];
    hx_build_for(b, node);
    return hx_emit_on_rows(b, node, in);
}

/* One head of a mask that broadcasts to [batch, heads, queries, keys], to broadcast to [1, batch, queries, keys]. */
static hx_value *mask_of(hx_builder *b, hx_value *mask, int64_t head) {
    if (hx_dim(mask, -3) > 1) mask = hx_slice(b, mask, -3, head, 1, 1);
    return hx_reshape(b, mask, HX_SHAPE(1, hx_dim(mask, -4), hx_dim(mask, -2), hx_dim(mask, -1)));
}

/* Takes q, k and v, and gives the result, as [batch, tokens, heads, features] or a reshape of that. */
static hx_value *split(hx_builder *b, const hx_optimize_options *options, const hx_node *node, hx_value *const *qkv,
                       hx_value *mask) {
    if (!hx_builder_ok(b)) return &b->poison;
    int64_t heads = hx_dim(qkv[0], 2), heads_per_key = heads / hx_dim(qkv[1], 2);
    hx_value **results = (hx_value **)hx_builder_scratch(b, (size_t)heads, sizeof *results), *blind = NULL;
    bool masks_alike = !mask || hx_dim(mask, -3) == 1;
    for (int64_t head = 0; results && head < heads; head++) {
        hx_value *query = head_of(b, options, qkv[0], head, DEEPEST);
        hx_value *key = head_of(b, options, qkv[1], head / heads_per_key, DEEPEST);
        hx_value *value = head_of(b, options, qkv[2], head / heads_per_key, DEEPEST);
        hx_build_for(b, node);
        hx_value *weights =
            hx_attention_weights(b, query, key, mask ? mask_of(b, mask, head) : NULL, &node->attr, &blind);
        results[head] = hx_attention_mix(b, weights, query, value, masks_alike ? NULL : blind);
    }
    hx_value *joined = hx_concat(b, results, (int)heads, 3);
    return masks_alike && blind ? hx_where(b, blind, hx_real(b, 0), joined) : joined;
}

static bool rewrite_attention(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    head_pass *pass = user;
    if (node->op != HX_OP_ATTENTION || !hx_may_rewrite(pass->options, node)) return false;
    if (hx_count(node->out[0]) == 0 || hx_count(in[1]) == 0 || hx_shows_cache(in[1])) return false;
    hx_value *qkv[3], *mask = node->input_count > 3 ? in[3] : NULL;
    for (int i = 0; i < 3; i++) {
        qkv[i] = hx_swap_heads_and_tokens(b, in[i]);
        /* Keys and values that are stored with their heads first, as in a cache, need no transposing as they are. */
        if (i > 0 && hx_made_by(hx_before_reshape(qkv[i]), HX_OP_PERMUTE) && !hx_made_by(in[i], HX_OP_PERMUTE))
            return false;
    }
    if (!hx_choose(pass->options->choices, HX_CHOICE_SPLIT_HEADS, true)) return false;
    hx_value *result = split(b, pass->options, node, qkv, mask);
    hx_shape shape = qkv[0]->type.shape;
    shape.dims[3] = hx_dim(in[2], 3);
    out[0] = hx_swap_heads_and_tokens(b, hx_reshape(b, result, shape));
    pass->changed = true;
    return true;
}

hx_status hx_split_heads(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    head_pass pass = {options};
    HX_TRY(hx_rewrite_in_place(graph, &(hx_rewriter){.node = rewrite_attention, .user = &pass}, error));
    return pass.changed ? hx_cancel_layouts(graph, error) : HX_OK;
}
