/* Gradients of pointwise ops. Where the derivative is undefined, as for abs at 0 or max at a tie, they match
 * PyTorch. */
#include <math.h>

#include "autodiff/rules.h"

static hx_value *less(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_LT, x, y); }
static hx_value *above(hx_builder *b, hx_value *x, double number) { return less(b, hx_real(b, number), x); }
static hx_value *below(hx_builder *b, hx_value *x, double number) { return less(b, x, hx_real(b, number)); }
static hx_value *one_minus(hx_builder *b, hx_value *x) { return hx_sub(b, hx_real(b, 1), x); }
static hx_value *square(hx_builder *b, hx_value *x) { return hx_mul(b, x, x); }

static hx_value *gelu_slope(hx_builder *b, hx_value *x, bool approximate) {
    hx_value *gate, *gate_slope;
    if (approximate) {
        double scale = sqrt(2 / M_PI), cubic = 0.044715 * scale;
        hx_value *bounded = hx_clamp(b, x, -10, 10); /* tanh is flat beyond this, and the cube could overflow fp16 */
        gate = hx_unary(b, HX_OP_TANH,
                        hx_mul(b, bounded, hx_add_number(b, hx_mul_number(b, square(b, bounded), cubic), scale)));
        gate_slope = hx_mul(b, one_minus(b, square(b, gate)),
                            hx_add_number(b, hx_mul_number(b, square(b, bounded), 3 * cubic), scale));
    } else {
        gate = hx_unary(b, HX_OP_ERF, hx_mul_number(b, x, M_SQRT1_2));
        gate_slope = hx_mul_number(b, hx_unary(b, HX_OP_EXP, hx_mul_number(b, square(b, x), -0.5)), sqrt(2 / M_PI));
    }
    return hx_mul_number(b, hx_add_number(b, hx_add(b, gate, hx_mul(b, x, gate_slope)), 1), 0.5);
}

static hx_value *silu_slope(hx_builder *b, hx_value *x) {
    hx_value *gate = hx_unary(b, HX_OP_SIGMOID, x);
    return hx_mul(b, gate, hx_add_number(b, hx_mul(b, x, one_minus(b, gate)), 1));
}

static hx_value *hardswish_slope(hx_builder *b, hx_value *x) {
    hx_value *curved = hx_only_where(b, above(b, x, -3), hx_add_number(b, hx_mul_number(b, x, 1.0 / 3), 0.5));
    return hx_where(b, below(b, x, 3), curved, hx_real(b, 1));
}

/* Compares the clamp's result with the bounds, so its operand need not be saved. On a bound the gradient is 0. */
static hx_value *clamp_gradient(hx_builder *b, const hx_node *node, hx_value *g) {
    if (node->attr.clamp.lowest > -INFINITY) g = hx_only_where(b, above(b, node->out[0], node->attr.clamp.lowest), g);
    if (node->attr.clamp.highest < INFINITY) g = hx_only_where(b, below(b, node->out[0], node->attr.clamp.highest), g);
    return g;
}

/* The straight-through estimator: quantizing passes the gradient on, except where the value is clipped. */
static hx_value *cast_gradient(hx_builder *b, const hx_node *node, hx_value *g) {
    const hx_quant *quant = node->out[0]->type.quant;
    if (!quant || quant->axis >= 0) return g;
    int64_t lowest, highest;
    hx_quant_limits(quant, &lowest, &highest);
    hx_value *x = hx_cast(b, node->in[0], b->real);
    g = hx_only_where(b, above(b, x, ((double)(lowest - quant->zero_point) - 0.5) * quant->scales[0]), g);
    return hx_only_where(b, below(b, x, ((double)(highest - quant->zero_point) + 0.5) * quant->scales[0]), g);
}

static hx_value *unary_gradient(hx_builder *b, const hx_node *node, hx_value *g) {
    hx_value *x = node->in[0], *y = node->out[0];
    switch (node->op) {
    case HX_OP_ABS: return hx_where(b, below(b, x, 0), hx_neg(b, g), hx_only_where(b, above(b, x, 0), g));
    case HX_OP_SQRT: return hx_div(b, hx_mul_number(b, g, 0.5), y);
    case HX_OP_RSQRT: return hx_mul(b, hx_mul(b, hx_mul(b, hx_mul_number(b, g, -0.5), y), y), y);
    case HX_OP_EXP: return hx_mul(b, g, y);
    case HX_OP_EXPM1: return hx_mul(b, g, hx_add_number(b, y, 1));
    case HX_OP_LOG: return hx_div(b, g, x);
    case HX_OP_LOG1P: return hx_div(b, g, hx_add_number(b, x, 1));
    case HX_OP_SIN: return hx_mul(b, g, hx_unary(b, HX_OP_COS, x));
    case HX_OP_COS: return hx_mul(b, hx_neg(b, g), hx_unary(b, HX_OP_SIN, x));
    case HX_OP_ATAN: return hx_div(b, g, hx_add_number(b, square(b, x), 1));
    case HX_OP_ERF: return hx_mul(b, hx_mul_number(b, g, M_2_SQRTPI), hx_unary(b, HX_OP_EXP, hx_neg(b, square(b, x))));
    case HX_OP_TANH: return hx_mul(b, g, one_minus(b, square(b, y)));
    case HX_OP_SIGMOID: return hx_mul(b, g, hx_mul(b, y, one_minus(b, y)));
    case HX_OP_GELU: return hx_mul(b, g, gelu_slope(b, x, node->attr.gelu.approximate));
    case HX_OP_SILU: return hx_mul(b, g, silu_slope(b, x));
    case HX_OP_HARDSWISH: return hx_mul(b, g, hardswish_slope(b, x));
    case HX_OP_CLAMP: return clamp_gradient(b, node, g);
    case HX_OP_CAST: return cast_gradient(b, node, g);
    default: return NULL;
    }
}

static hx_value *power_slope(hx_builder *b, const hx_node *node, int operand) {
    hx_value *base = node->in[0], *exponent = node->in[1],
             *vanishes = hx_binary_number(b, HX_OP_EQ, node->in[1 - operand], 0);
    hx_value *slope = operand ? hx_mul(b, node->out[0], hx_unary(b, HX_OP_LOG, base))
                              : hx_mul(b, exponent, hx_binary(b, HX_OP_POW, base, hx_add_number(b, exponent, -1)));
    return hx_where(b, vanishes, hx_real(b, 0), slope);
}

static hx_value *binary_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    hx_value *x = node->in[0], *y = node->in[1], *own = node->in[operand], *other = node->in[1 - operand];
    switch (node->op) {
    case HX_OP_ADD: return g;
    case HX_OP_SUB: return operand ? hx_neg(b, hx_sum_to_shape(b, g, y->type.shape)) : g;
    case HX_OP_MUL: return hx_mul(b, g, other);
    case HX_OP_DIV: return operand ? hx_neg(b, hx_mul(b, hx_div(b, g, y), node->out[0])) : hx_div(b, g, y);
    case HX_OP_REM:
        return operand ? hx_mul(b, g, hx_unary(b, HX_OP_ROUND, hx_div(b, hx_sub(b, node->out[0], x), y))) : g;
    case HX_OP_POW: return hx_mul(b, g, power_slope(b, node, operand));
    case HX_OP_MIN:
    case HX_OP_MAX:
        g = hx_where(b, hx_binary(b, HX_OP_EQ, x, y), hx_mul_number(b, g, 0.5), g);
        return hx_only_where(b, hx_binary(b, HX_OP_EQ, own, node->out[0]), g);
    case HX_OP_ATAN2: return hx_div(b, hx_mul(b, g, operand ? hx_neg(b, x) : y), hx_add(b, square(b, x), square(b, y)));
    case HX_OP_PRELU: return hx_where(b, above(b, x, 0), operand ? hx_real(b, 0) : g, hx_mul(b, g, other));
    default: return NULL;
    }
}

hx_value *hx_pointwise_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    if (node->input_count == 1) return unary_gradient(b, node, g);
    if (node->input_count == 2) return binary_gradient(b, node, operand, g);
    return operand == 1 ? hx_only_where(b, node->in[0], g) : hx_where(b, node->in[0], hx_real(b, 0), g);
}
