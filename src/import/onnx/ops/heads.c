#include "import/onnx/ops/heads.h"

#include <math.h>

#include "import/onnx/ops/operands.h"

hx_value *hx_as_heads(hx_call *call, hx_value *x, int64_t heads) {
    if (!hx_needs_rank(call, x, 3, 4) || hx_rank(x) == 4) return x;
    if (!hx_expect(call, heads > 0 && hx_dim(x, 2) % heads == 0, "a width of %lld cannot be split into %lld heads",
                   (long long)hx_dim(x, 2), (long long)heads))
        return x;
    return hx_transpose(
        call->b, hx_reshape(call->b, x, HX_SHAPE(hx_dim(x, 0), hx_dim(x, 1), heads, hx_dim(x, 2) / heads)), 1, 2);
}

hx_value *hx_merge_heads(hx_builder *b, hx_value *x) {
    if (!hx_builder_ok(b)) return x;
    return hx_reshape(b, hx_transpose(b, x, 1, 2), HX_SHAPE(hx_dim(x, 0), hx_dim(x, 2), hx_dim(x, 1) * hx_dim(x, 3)));
}

void hx_hide_keys(hx_builder *b, hx_heads *heads, hx_value *visible) {
    heads->visible = heads->visible ? hx_min(b, heads->visible, visible) : visible;
}

hx_value *hx_first_keys(hx_builder *b, hx_value *counts, int64_t keys) {
    return hx_less(b, hx_iota(b, counts->type.dtype, keys), hx_laid_along(b, hx_flatten(b, counts), 0, 4));
}

static void hide_outside_window(hx_builder *b, hx_heads *h) {
    if (h->before < 0 && h->after < 0) return;
    hx_value *own = hx_positions(b, h->query, 2, HX_I64), *keys = hx_iota(b, HX_I64, hx_dim(h->key, 2));
    if (h->offset) own = hx_add(b, own, hx_laid_along(b, hx_flatten(b, h->offset), 0, 4));
    double most = (double)HX_MAX_ELEMENTS;
    if (h->before >= 0) hx_hide_keys(b, h, hx_at_most(b, hx_plus(b, own, -fmin((double)h->before, most)), keys));
    if (h->after >= 0) hx_hide_keys(b, h, hx_at_most(b, keys, hx_plus(b, own, fmin((double)h->after, most))));
}

static hx_value *additive_mask(hx_builder *b, const hx_heads *h) {
    if (!h->visible) return h->bias;
    hx_value *hidden = hx_where(b, h->visible, hx_real(b, 0), hx_real(b, -INFINITY));
    return h->bias ? hx_add(b, h->bias, hidden) : hidden;
}

/* Multiplies each head of `rows` by the matrix of its group. */
static hx_value *by_groups(hx_builder *b, hx_value *rows, hx_value *matrices, bool transposed) {
    if (!hx_builder_ok(b)) return rows;
    hx_shape shape = rows->type.shape;
    int64_t groups = hx_dim(matrices, 1);
    rows = hx_reshape(b, rows, HX_SHAPE(shape.dims[0], groups, shape.dims[1] / groups * shape.dims[2], shape.dims[3]));
    shape.dims[3] = hx_dim(matrices, transposed ? 2 : 3);
    return hx_reshape(b, hx_matmul(b, rows, matrices, false, transposed), shape);
}

/* For what the IR's ATTENTION cannot do: a cap on the scores, sinks, and giving the scores. */
static hx_value *attend_in_steps(hx_call *call, hx_heads *h, double scale) {
    hx_builder *b = call->b;
    hx_value *mask = additive_mask(b, h), *stages[HX_SCORES_UNUSED + 1] = {0};
    hx_value *scores = stages[HX_SCORES_SCALED] = hx_times(b, by_groups(b, h->query, h->key, true), scale);
    if (h->softcap > 0) scores = hx_times(b, hx_unary(b, HX_OP_TANH, hx_times(b, scores, 1 / h->softcap)), h->softcap);
    stages[HX_SCORES_CAPPED] = scores;
    stages[HX_SCORES_MASKED] = scores = mask ? hx_add(b, scores, mask) : scores;
    if (h->sinks) {
        hx_shape column = h->query->type.shape;
        column.dims[3] = 1;
        scores = hx_concat(b, (hx_value *[]){scores, hx_expand(b, hx_laid_along(b, h->sinks, 1, 4), column)}, 2, 3);
    }
    scores = hx_aten_value(call, mask ? "_safe_softmax" : "softmax.int", HX_ARG("self", scores), HX_ARG("dim", 3));
    stages[HX_SCORES_WEIGHTS] = scores = hx_slice(b, scores, 3, 0, hx_dim(h->key, 2), 1);
    h->scores = stages[h->wanted];
    return by_groups(b, scores, h->value, false);
}

hx_value *hx_attend(hx_call *call, hx_heads *h) {
    hx_builder *b = call->b;
    if (!hx_needs_rank(call, h->query, 4, 4) || !hx_needs_rank(call, h->key, 4, 4) ||
        !hx_needs_rank(call, h->value, 4, 4))
        return h->query;
    int64_t groups = hx_dim(h->key, 1);
    if (!hx_expect(call, groups > 0 && hx_dim(h->query, 1) % groups == 0 && hx_dim(h->value, 1) == groups,
                   "its heads do not form groups"))
        return h->query;
    double scale = h->scale != 0 ? h->scale : 1 / sqrt((double)HX_MAX(hx_dim(h->query, 3), 1)), offset = 0;
    bool is_whole = h->softcap <= 0 && !h->sinks && h->wanted == HX_SCORES_UNUSED;
    bool is_fixed = !h->offset || hx_as_scalar(h->offset, &offset);
    if (is_fixed && h->after >= 0 && offset + (double)h->after >= (double)hx_dim(h->key, 2) - 1) h->after = -1;
    bool is_causal = is_whole && is_fixed && offset == 0 && h->after == 0 && h->before < 0 && !h->bias && !h->visible;
    if (!is_causal) hide_outside_window(b, h);
    if (h->bias) hx_needs_rank(call, h->bias, 0, 4);
    if (h->visible) hx_needs_rank(call, h->visible, 0, 4);
    if (!is_whole) return attend_in_steps(call, h, scale);
    return hx_aten_value(call, "scaled_dot_product_attention", HX_ARG("query", h->query), HX_ARG("key", h->key),
                         HX_ARG("value", h->value), HX_ARG("attn_mask", additive_mask(b, h)), HX_ARG("scale", scale),
                         HX_ARG("is_causal", is_causal));
}

static hx_value *joined(hx_builder *b, hx_value *first, hx_value *second) {
    return hx_concat(b, (hx_value *[]){first, second}, 2, -1);
}

/* Joins two tensors along their last axis: one after the other, or by turns. */
static hx_value *paired(hx_builder *b, hx_value *first, hx_value *second, bool interleaved) {
    if (!interleaved) return joined(b, first, second);
    hx_shape shape = first->type.shape;
    shape.dims[3] *= 2;
    return hx_reshape(b, joined(b, hx_unsqueeze(b, first, -1), hx_unsqueeze(b, second, -1)), shape);
}

hx_value *hx_rotate(hx_call *call, hx_value *x, hx_value *cos, hx_value *sin, bool interleaved) {
    hx_builder *b = call->b;
    if (!hx_needs_rank(call, x, 4, 4) || !hx_needs_rank(call, cos, 3, 3) || !hx_needs_rank(call, sin, 3, 3)) return x;
    int64_t pairs = hx_dim(cos, 2), rest = hx_dim(x, 3) - 2 * pairs, step = 1 + interleaved;
    if (!hx_expect(call, rest >= 0, "its tables are wider than half a head")) return x;
    hx_value *first = hx_slice(b, x, 3, 0, pairs, step),
             *second = hx_slice(b, x, 3, interleaved ? 1 : pairs, pairs, step);
    cos = hx_unsqueeze(b, cos, 1);
    sin = hx_unsqueeze(b, sin, 1);
    hx_value *y = hx_add(b, hx_mul(b, hx_slice(b, x, 3, 0, 2 * pairs, 1), paired(b, cos, cos, interleaved)),
                         hx_mul(b, paired(b, hx_neg(b, second), first, interleaved), paired(b, sin, sin, interleaved)));
    return rest ? joined(b, y, hx_slice(b, x, 3, 2 * pairs, rest, 1)) : y;
}
