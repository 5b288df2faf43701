/* Equivalent ways to write arithmetic ops, matrix products and norms for the NPU. */
#include <float.h>
#include <math.h>

#include "npu/legalize/forms.h"

/* The most elements that a form may put in an extra tensor, which the original node did not need. */
#define LARGEST_HELPER (1 << 20)
#define LARGEST_UNROLLED_POWER 16

/* Writes a composite op, such as SILU or ATTENTION, in the simpler ops that define it. */
hx_value *hx_form_expansion(hx_builder *b, const hx_node *node, hx_value *const *in) {
    return hx_expand_op(b, node->op, in, node->input_count, &node->attr);
}

static hx_value *is_negative(hx_builder *b, hx_value *x) { return hx_binary_number(b, HX_OP_LT, x, 0); }

/* Like x < 0, but also true for -0, whose reciprocal is negative on HTP as it is in IEEE arithmetic. */
static hx_value *has_sign_bit(hx_builder *b, hx_value *x) {
    hx_value *below = is_negative(b, x);
    return hx_binary(b, HX_OP_MAX, below, is_negative(b, hx_div(b, hx_f32(b, 1), x)));
}

static hx_value *with_sign_of(hx_builder *b, hx_value *x, hx_value *other) {
    return hx_where(b, is_negative(b, other), hx_neg(b, x), x);
}

/* Writes erf as tanh of a minimax polynomial. The error is under 3.7e-5, a tenth of float16's step near 1. */
hx_value *hx_form_erf(hx_builder *b, const hx_node *node, hx_value *const *in) {
    (void)node;
    hx_value *x = hx_clamp(b, in[0], -4, 4);
    hx_value *square = hx_mul(b, x, x);
    hx_value *factor = hx_add_number(
        b, hx_mul(b, square, hx_add_number(b, hx_mul_number(b, square, -0.00178647), 0.10408119)), 1.12814338);
    return hx_unary(b, HX_OP_TANH, hx_mul(b, x, factor));
}

/* Computes atan2 in the first octant, where the quotient is at most 1, and then reflects it into the right octant. */
hx_value *hx_form_atan2(hx_builder *b, const hx_node *node, hx_value *const *in) {
    (void)node;
    hx_value *rise = hx_unary(b, HX_OP_ABS, in[0]);
    hx_value *run = hx_unary(b, HX_OP_ABS, in[1]);
    hx_value *longer = hx_clamp(b, hx_binary(b, HX_OP_MAX, rise, run), FLT_MIN, INFINITY);
    hx_value *angle = hx_unary(b, HX_OP_ATAN, hx_div(b, hx_binary(b, HX_OP_MIN, rise, run), longer));
    hx_value *steep = hx_binary(b, HX_OP_LT, run, rise);
    angle = hx_where(b, steep, hx_sub(b, hx_f32(b, M_PI_2), angle), angle);
    hx_value *backwards = has_sign_bit(b, in[1]);
    angle = hx_where(b, backwards, hx_sub(b, hx_f32(b, M_PI), angle), angle);
    hx_value *downwards = has_sign_bit(b, in[0]);
    return hx_where(b, downwards, hx_neg(b, angle), angle);
}

hx_value *hx_form_remainder(hx_builder *b, const hx_node *node, hx_value *const *in) {
    if (hx_real_dtype(&node->out[0]->type) != HX_F32)
        return hx_sub(b, in[0], hx_mul(b, hx_div(b, in[0], in[1]), in[1]));
    /* Subtract the nearest multiple, and add one period back if that overshot. Rounding the quotient down instead would
     * be a whole period off whenever HTP's division falls just short of a whole number. */
    hx_value *size = hx_unary(b, HX_OP_ABS, in[0]);
    hx_value *period = hx_unary(b, HX_OP_ABS, in[1]);
    hx_value *rest = hx_sub(b, size, hx_mul(b, hx_unary(b, HX_OP_ROUND, hx_div(b, size, period)), period));
    hx_value *overshot = is_negative(b, rest);
    rest = hx_where(b, overshot, hx_add(b, rest, period), rest);
    return with_sign_of(b, rest, in[0]);
}

/* If x is computed as y * -1, returns y. Otherwise NULL. */
static hx_value *negated(const hx_value *x) {
    const hx_node *product = hx_made_by(x, HX_OP_MUL);
    double factor = 0;
    return product && hx_as_scalar(product->in[1], &factor) && factor == -1 ? product->in[0] : NULL;
}

/* Computes floor(x), or floor(-x) with `negates`, where x is a quotient or a square root; otherwise returns NULL. HTP
 * computes those slightly off, so that 11 / 11 is under 1 and would floor to 0. This rounds to the nearest whole number
 * instead, and then multiplies back, which is exact, to see whether to subtract 1. */
static hx_value *exact_floor(hx_builder *b, hx_value *x, bool negates) {
    if (negated(x)) return exact_floor(b, negated(x), !negates);
    const hx_node *quotient = hx_made_by(x, HX_OP_DIV), *root = hx_made_by(x, HX_OP_SQRT);
    if (x->type.dtype != HX_F32 || (!quotient && !root)) return NULL;
    hx_value *nearest = hx_unary(b, HX_OP_ROUND, x);
    hx_value *product = hx_mul(b, nearest, root ? nearest : hx_unary(b, HX_OP_ABS, quotient->in[1]));
    hx_value *target = root ? root->in[0] : with_sign_of(b, quotient->in[0], quotient->in[1]);
    hx_value *overshot = negates ? hx_binary(b, HX_OP_LT, product, target) : hx_binary(b, HX_OP_LT, target, product);
    return hx_sub(b, negates ? hx_neg(b, nearest) : nearest, hx_cast(b, overshot, HX_F32));
}

hx_value *hx_form_exact_floor(hx_builder *b, const hx_node *node, hx_value *const *in) {
    (void)node;
    return exact_floor(b, in[0], false);
}

/* Casts a quotient or a square root to an integer, using exact_floor to round towards zero. */
hx_value *hx_form_exact_truncation(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_dtype dtype = node->out[0]->type.dtype;
    hx_value *down = hx_dtype_is_float(dtype) || dtype == HX_BOOL ? NULL : exact_floor(b, in[0], false);
    if (!down) return NULL;
    hx_value *up = hx_neg(b, exact_floor(b, in[0], true));
    return hx_cast(b, hx_where(b, is_negative(b, in[0]), up, down), dtype);
}

/* Writes a power with a constant exponent as products or a root, and one with a constant base as an exp. Products and
 * roots are faster and more exact than HTP's power op, work on integers, and can be rescaled. */
hx_value *hx_form_constant_power(hx_builder *b, const hx_node *node, hx_value *const *in) {
    double exponent = 0;
    double constant_base = 0;
    if (in[0]->type.dtype == HX_F32 && hx_as_scalar(in[0], &constant_base) && constant_base > 0 &&
        isfinite(constant_base))
        return hx_unary(b, HX_OP_EXP, hx_mul(b, in[1], hx_unary(b, HX_OP_LOG, in[0])));
    if (!hx_as_scalar(in[1], &exponent) || exponent == 0) return NULL;
    bool is_float = in[0]->type.dtype == HX_F32;
    hx_value *base = hx_raise_rank(b, in[0], hx_rank(node->out[0]));
    if (is_float && fabs(exponent) == 0.5) return hx_unary(b, exponent > 0 ? HX_OP_SQRT : HX_OP_RSQRT, base);
    if (exponent != floor(exponent) || fabs(exponent) > LARGEST_UNROLLED_POWER || (exponent < 0 && !is_float))
        return NULL;
    if (exponent < 0) base = hx_div(b, hx_f32(b, 1), base);
    hx_value *power = NULL;
    for (int bits = (int)fabs(exponent); bits; bits >>= 1, base = hx_mul(b, base, base))
        if (bits & 1) power = power ? hx_mul(b, power, base) : base;
    return power;
}

hx_value *hx_form_product_tree(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *x = in[0];
    for (int axis = 0; axis < hx_rank(node->in[0]); axis++) {
        if (!(node->attr.reduce.axes >> axis & 1)) continue;
        for (int64_t length = hx_dim(node->in[0], axis); length > 1; length -= length / 2) {
            hx_value *front = hx_slice(b, x, axis, 0, length / 2, 1);
            hx_value *parts[2] = {hx_mul(b, front, hx_slice(b, x, axis, length / 2, length / 2, 1))};
            parts[1] = hx_slice(b, x, axis, length - 1, 1, 1);
            x = hx_concat(b, parts, 1 + (int)(length % 2), axis);
        }
    }
    return x;
}

/* Writes x == -inf as x <= -inf, and likewise for +inf. The inequality still works after infinity has been shrunk to a
 * finite sentinel, even if two sentinels have been added together. */
hx_value *hx_form_infinity_test(hx_builder *b, const hx_node *node, hx_value *const *in) {
    (void)node;
    for (int i = 0; i < 2; i++) {
        double number = 0;
        if (!hx_as_scalar(in[i], &number) || !isinf(number)) continue;
        return number < 0 ? hx_binary(b, HX_OP_LE, in[1 - i], in[i]) : hx_binary(b, HX_OP_LE, in[i], in[1 - i]);
    }
    return NULL;
}

static hx_value *oriented(hx_builder *b, hx_value *x, bool transpose) {
    return transpose ? hx_transpose(b, x, -1, -2) : x;
}

/* Writes a MATMUL by a single constant matrix, which may have extra axes of length 1, as a LINEAR. */
hx_value *hx_form_matmul_as_linear(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_shape matrix = HX_SHAPE(hx_dim(in[1], -2), hx_dim(in[1], -1));
    if (!hx_is_constant(in[1]) || hx_count(in[1]) != hx_shape_count(&matrix)) return NULL;
    hx_value *weight = oriented(b, hx_reshape(b, in[1], matrix), !node->attr.matmul.transpose_b);
    hx_value *product = hx_linear(b, oriented(b, in[0], node->attr.matmul.transpose_a), weight, NULL);
    return hx_reshape(b, product, node->out[0]->type.shape);
}

hx_value *hx_form_matmul_as_sum(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_value *result = node->out[0];
    int64_t depth = hx_dim(in[0], node->attr.matmul.transpose_a ? -2 : -1);
    if (depth == 1) {
        hx_value *column = oriented(b, in[0], node->attr.matmul.transpose_a);
        return hx_mul(b, column, oriented(b, in[1], node->attr.matmul.transpose_b));
    }
    if (hx_count(result) > LARGEST_HELPER / depth || hx_rank(result) == HX_MAX_RANK) return NULL;
    hx_value *rows = hx_unsqueeze(b, oriented(b, in[0], node->attr.matmul.transpose_a), -1);
    hx_value *columns = hx_unsqueeze(b, oriented(b, in[1], node->attr.matmul.transpose_b), -3);
    return hx_reshape(b, hx_along(b, HX_OP_SUM, hx_mul(b, rows, columns), -2), result->type.shape);
}

/* Writes a LINEAR with one input feature as a MUL. HTP's one-channel convolution is wrong for more than 32 rows. */
hx_value *hx_form_linear_as_product(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *product = hx_mul(b, in[0], hx_reshape(b, in[1], HX_SHAPE(hx_count(in[1]))));
    return node->input_count > 2 ? hx_add(b, product, in[2]) : product;
}

/* Writes a MATMUL as one with a single batch axis, doing any transposing and broadcasting beforehand. */
hx_value *hx_form_plain_matmul(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_shape *result = &node->out[0]->type.shape;
    const int transposed[] = {node->attr.matmul.transpose_a, node->attr.matmul.transpose_b};
    hx_value *plain[2];
    for (int i = 0; i < 2; i++) {
        int64_t rows = hx_dim(in[i], transposed[i] ? -1 : -2);
        int64_t columns = hx_dim(in[i], transposed[i] ? -2 : -1);
        hx_shape full = *result;
        full.dims[full.rank - 2] = rows;
        full.dims[full.rank - 1] = columns;
        plain[i] = hx_reshape(b, hx_expand(b, oriented(b, in[i], transposed[i]), full),
                              HX_SHAPE(hx_shape_span(result, 0, result->rank - 2), rows, columns));
    }
    if (plain[0] == in[0] && plain[1] == in[1]) return NULL;
    return hx_reshape(b, hx_matmul(b, plain[0], plain[1], false, false), *result);
}

/* Writes a norm in simple ops, dividing by the largest magnitude first so that the squares fit float16 for any data. */
hx_value *hx_form_bounded_norm(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_value *old = node->in[0];
    hx_value *x = in[0];
    int axes = 1 << (hx_rank(old) - 1);
    if (node->op == HX_OP_GROUP_NORM) {
        int64_t groups = node->attr.norm.groups;
        int64_t pixels = hx_shape_span(&old->type.shape, 1, hx_rank(old) - 1);
        x = hx_reshape(b, x, HX_SHAPE(hx_dim(old, 0), pixels, groups, hx_dim(old, -1) / groups));
        axes = 1 << 1 | 1 << 3;
    }
    if (node->op != HX_OP_RMS_NORM) x = hx_sub(b, x, hx_reduce(b, HX_OP_MEAN, x, axes));
    float least = sqrtf(node->attr.norm.epsilon);
    hx_value *largest = hx_reduce(b, HX_OP_AMAX, hx_unary(b, HX_OP_ABS, x), axes);
    hx_value *unit = hx_clamp(b, largest, fmaxf(least, 0x1p-14f), 0x1p14f);
    x = hx_div(b, x, unit);
    hx_value *guard = hx_div(b, hx_f32(b, least), unit);
    hx_value *variance = hx_reduce(b, HX_OP_MEAN, hx_mul(b, x, x), axes);
    x = hx_mul(b, x, hx_unary(b, HX_OP_RSQRT, hx_add(b, variance, hx_mul(b, guard, guard))));
    x = hx_mul(b, hx_reshape(b, x, old->type.shape), in[1]);
    return node->input_count > 2 ? hx_add(b, x, in[2]) : x;
}

/* Expands a pointwise op's operands to the result's shape, so that the op itself does not broadcast. */
hx_value *hx_form_full_operands(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *full[3] = {0};
    bool changed = false;
    for (int i = 0; i < node->input_count; i++) {
        full[i] = hx_expand(b, in[i], node->out[0]->type.shape);
        changed |= full[i] != in[i];
    }
    return changed ? hx_emit(b, node->op, full, node->input_count, &node->attr) : NULL;
}

/* Writes WHERE(c, a, b) as c * a + (1 - c) * b, which is exact if a and b are finite. */
hx_value *hx_form_blend(hx_builder *b, const hx_node *node, hx_value *const *in) {
    (void)node;
    hx_dtype dtype = in[1]->type.dtype;
    if (dtype != HX_F32 && dtype != HX_I32) return NULL;
    hx_value *chosen = hx_cast(b, in[0], dtype);
    hx_value *if_true = hx_mul(b, chosen, in[1]);
    return hx_add(b, if_true, hx_mul(b, hx_sub(b, hx_scalar(b, dtype, 1), chosen), in[2]));
}

hx_value *hx_form_clamp_as_bounds(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *x = in[0];
    if (node->attr.clamp.lowest != -INFINITY) x = hx_binary_number(b, HX_OP_MAX, x, node->attr.clamp.lowest);
    if (node->attr.clamp.highest != INFINITY) x = hx_binary_number(b, HX_OP_MIN, x, node->attr.clamp.highest);
    return x;
}

hx_value *hx_form_cumsum_as_matmul(hx_builder *b, const hx_node *node, hx_value *const *in) {
    int64_t length = hx_dim(in[0], node->attr.axis);
    if (in[0]->type.dtype != HX_F32 || length > LARGEST_HELPER / length) return NULL;
    hx_value *positions = hx_iota(b, HX_I32, length);
    hx_value *triangle = hx_cast(b, hx_binary(b, HX_OP_LE, positions, hx_unsqueeze(b, positions, 1)), HX_F32);
    hx_value *sums = hx_linear(b, hx_move_axis(b, in[0], node->attr.axis, -1), triangle, NULL);
    return hx_move_axis(b, sums, -1, node->attr.axis);
}
