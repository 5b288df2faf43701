/* Writes each composite op in simpler ops. Back ends fall back on this, and autodiff and tests rely on it too. */
#include <math.h>

#include "ir/formulas.h"

/* expm1(x) = tanh(x / 2) * (e^x + 1), which avoids the cancellation of e^x - 1 near zero. */
static hx_value *expand_expm1(hx_builder *b, hx_value *x) {
    hx_value *tanh_of_half = hx_unary(b, HX_OP_TANH, hx_mul_number(b, x, 0.5));
    return hx_mul(b, tanh_of_half, hx_add_number(b, hx_unary(b, HX_OP_EXP, x), 1));
}

/* log(1 + x), minus a correction for the rounding of 1 + x. Far from zero, the clamp makes the correction 0. */
static hx_value *expand_log1p(hx_builder *b, hx_value *x) {
    hx_value *near = hx_clamp(b, x, -0.5f, 1), *sum = hx_add_number(b, near, 1);
    hx_value *excess = hx_div(b, hx_sub(b, hx_add_number(b, sum, -1), near), sum);
    return hx_sub(b, hx_unary(b, HX_OP_LOG, hx_add_number(b, x, 1)), excess);
}

static hx_value *expand_gelu(hx_builder *b, hx_value *x, bool approximate) {
    hx_value *gate;
    if (approximate) {
        double scale = sqrt(2 / M_PI);
        gate = hx_unary(b, HX_OP_TANH,
                        hx_mul(b, x, hx_add_number(b, hx_mul_number(b, hx_mul(b, x, x), 0.044715 * scale), scale)));
    } else {
        gate = hx_unary(b, HX_OP_ERF, hx_mul_number(b, x, M_SQRT1_2));
    }
    return hx_mul(b, x, hx_add_number(b, hx_mul_number(b, gate, 0.5), 0.5));
}

static hx_value *expand_softmax(hx_builder *b, hx_value *x, int axis, bool logarithm) {
    if (hx_count(x) == 0) return x;
    hx_value *shifted = hx_sub(b, x, hx_along(b, HX_OP_AMAX, x, axis));
    hx_value *powers = hx_unary(b, HX_OP_EXP, shifted), *total = hx_along(b, HX_OP_SUM, powers, axis);
    return logarithm ? hx_sub(b, shifted, hx_unary(b, HX_OP_LOG, total)) : hx_div(b, powers, total);
}

static hx_value *normalize(hx_builder *b, hx_value *x, int axes, bool centred, float epsilon) {
    if (centred) x = hx_sub(b, x, hx_reduce(b, HX_OP_MEAN, x, axes));
    hx_value *variance = hx_reduce(b, HX_OP_MEAN, hx_mul(b, x, x), axes);
    return hx_mul(b, x, hx_unary(b, HX_OP_RSQRT, hx_add_number(b, variance, epsilon)));
}

static hx_value *expand_norm(hx_builder *b, hx_op op, hx_value *const *in, const hx_attr *attr) {
    hx_value *x = in[0];
    hx_shape shape = x->type.shape;
    if (op == HX_OP_GROUP_NORM) {
        int64_t groups = attr->norm.groups, pixels = hx_shape_span(&shape, 1, shape.rank - 1);
        x = hx_reshape(b, x, HX_SHAPE(shape.dims[0], pixels, groups, hx_dim(x, -1) / groups));
        x = hx_reshape(b, normalize(b, x, 1 << 1 | 1 << 3, true, attr->norm.epsilon), shape);
    } else {
        x = normalize(b, x, 1 << (shape.rank - 1), op == HX_OP_LAYER_NORM, attr->norm.epsilon);
    }
    x = hx_mul(b, x, in[1]);
    return op == HX_OP_RMS_NORM ? x : hx_add(b, x, in[2]);
}

static hx_value *causal_mask(hx_builder *b, int64_t queries, int64_t keys) {
    hx_value *query_positions = hx_unsqueeze(b, hx_iota(b, HX_I32, queries), 1);
    hx_value *visible = hx_binary(b, HX_OP_LE, hx_iota(b, HX_I32, keys), query_positions);
    hx_value *open = hx_real(b, 0);
    return hx_where(b, visible, open, hx_real(b, -INFINITY));
}

static bool is_known_false(const hx_value *flags) {
    if (!hx_is_constant(flags)) return false;
    for (int64_t i = 0; i < hx_count(flags); i++)
        if (hx_load_int(flags->type.dtype, flags->data, (size_t)i)) return false;
    return true;
}

hx_value *hx_visible_keys(hx_builder *b, const hx_value *mask, double *out_hidden) {
    const hx_node *node = mask->producer;
    double shown = 0;
    if (hx_made_by(mask, HX_OP_RESHAPE) || hx_made_by(mask, HX_OP_EXPAND)) {
        hx_value *visible = hx_visible_keys(b, node->in[0], out_hidden);
        return visible ? hx_emit(b, node->op, &visible, 1, &node->attr) : NULL;
    }
    if (!hx_made_by(mask, HX_OP_WHERE) || !hx_as_scalar(node->in[1], &shown) || !hx_as_scalar(node->in[2], out_hidden))
        return NULL;
    return shown == 0 ? hx_reshape(b, node->in[0], mask->type.shape) : NULL;
}

hx_value *hx_attention_weights(hx_builder *b, hx_value *query, hx_value *key, hx_value *mask, const hx_attr *attr,
                               hx_value **out_blind) {
    *out_blind = NULL;
    if (!hx_builder_ok(b)) return query;
    int64_t batch = hx_dim(query, 0), heads = hx_dim(query, 1), queries = hx_dim(query, 2);
    int64_t groups = HX_MAX(hx_dim(key, 1), 1), keys = hx_dim(key, 2), rows = heads / groups * queries;
    if (attr->attention.causal)
        mask = mask ? hx_add(b, mask, causal_mask(b, queries, keys)) : causal_mask(b, queries, keys);
    if (mask && keys) {
        mask = hx_raise_rank(b, mask, 1);
        double hidden = 0;
        hx_value *visible = hx_visible_keys(b, mask, &hidden);
        hx_value *blind = visible && hidden == -INFINITY
                              ? hx_not(b, hx_along(b, HX_OP_AMAX, visible, -1))
                              : hx_binary_number(b, HX_OP_EQ, hx_along(b, HX_OP_AMAX, mask, -1), -INFINITY);
        if (!is_known_false(blind)) *out_blind = blind;
        if (*out_blind) mask = hx_where(b, blind, hx_real(b, 0), mask);
    }

    /* Query heads that share a key and value head are stacked as extra rows of one matrix product. */
    if (attr->attention.scale != 1) query = hx_mul_number(b, query, attr->attention.scale);
    query = hx_reshape(b, query, HX_SHAPE(batch, groups, rows, hx_dim(key, 3)));
    hx_value *scores = hx_matmul(b, query, key, false, true);
    if (mask) scores = hx_add(b, hx_reshape(b, scores, HX_SHAPE(batch, heads, queries, keys)), mask);
    return hx_reshape(b, hx_along(b, HX_OP_SOFTMAX, scores, -1), HX_SHAPE(batch, groups, rows, keys));
}

hx_value *hx_attention_mix(hx_builder *b, hx_value *weights, const hx_value *query, hx_value *value, hx_value *blind) {
    hx_shape shape = query->type.shape;
    shape.dims[3] = value->type.shape.dims[3];
    hx_value *result = hx_reshape(b, hx_matmul(b, weights, value, false, false), shape);
    return blind ? hx_where(b, blind, hx_real(b, 0), result) : result;
}

static hx_value *expand_attention(hx_builder *b, hx_value *const *in, hx_value *mask, const hx_attr *attr) {
    hx_value *blind, *weights = hx_attention_weights(b, in[0], in[1], mask, attr, &blind);
    return hx_attention_mix(b, weights, in[0], in[2], blind);
}

static hx_value *expand_linear(hx_builder *b, hx_value *x, hx_value *weight, hx_value *bias) {
    hx_value *product = hx_matmul(b, hx_raise_rank(b, x, 2), weight, false, true);
    if (hx_rank(x) == 1) product = hx_squeeze(b, product, 0);
    return bias ? hx_add(b, product, bias) : product;
}

hx_value *hx_expand_op(hx_builder *b, hx_op op, hx_value *const *in, int input_count, const hx_attr *attr) {
    if (!hx_builder_ok(b)) return &b->poison;
    hx_value *x = in[0];
    switch (op) {
    case HX_OP_EXPM1: return expand_expm1(b, x);
    case HX_OP_LOG1P: return expand_log1p(b, x);
    case HX_OP_GELU: return expand_gelu(b, x, attr && attr->gelu.approximate);
    case HX_OP_SILU: return hx_mul(b, x, hx_unary(b, HX_OP_SIGMOID, x));
    case HX_OP_HARDSWISH: return hx_mul(b, x, hx_clamp(b, hx_add_number(b, hx_mul_number(b, x, 1.0 / 6), 0.5), 0, 1));
    case HX_OP_PRELU: {
        hx_value *negative_part = hx_mul(b, hx_clamp(b, x, -INFINITY, 0), in[1]);
        return hx_add(b, hx_clamp(b, x, 0, INFINITY), negative_part);
    }
    case HX_OP_LINEAR: return expand_linear(b, x, in[1], input_count > 2 ? in[2] : NULL);
    case HX_OP_SOFTMAX:
    case HX_OP_LOG_SOFTMAX: return expand_softmax(b, x, attr->axis, op == HX_OP_LOG_SOFTMAX);
    case HX_OP_LAYER_NORM:
    case HX_OP_RMS_NORM:
    case HX_OP_GROUP_NORM: return expand_norm(b, op, in, attr);
    case HX_OP_ATTENTION: return expand_attention(b, in, input_count > 3 ? in[3] : NULL, attr);
    default: return hx_builder_fail(b, HX_INTERNAL, "%s has no expansion", hx_op_name(op));
    }
}
