#include "verify/scales.h"

#include <math.h>

#include "ir/constant.h"
#include "verify/tally.h"

/* About one step of float16, relative to the number. */
#define NEGLIGIBLE 1e-3

static double largest_magnitude(const hx_value *value, const void *data, bool *out_has_nan) {
    hx_type held = {hx_held_dtype(value), .quant = value->type.quant};
    double largest = 0;
    *out_has_nan = false;
    for (size_t i = 0, count = (size_t)hx_count(value); i < count; i++) {
        double magnitude = fabs(hx_element_real(&held, data, i));
        *out_has_nan |= isnan(magnitude) != 0;
        if (magnitude > largest && isfinite(magnitude)) largest = magnitude;
    }
    return largest;
}

static hx_scale scale_of(const hx_scale *scales, const hx_value *value) {
    if (!hx_is_float_or_quantized(value)) return (hx_scale){1, 0};
    if (!hx_is_constant(value)) return scales[value->id];
    bool has_nan;
    double own = value->type.quant ? 0 : largest_magnitude(value, hx_held_data(value), &has_nan);
    return (hx_scale){own, own};
}

/* Ops whose result keeps its operands' absolute error even if the result is tiny: a clamp, a sum that cancels, etc. */
static bool keeps_scale(hx_op op) {
    return hx_op_has(op, HX_MOVES) || (hx_op_has(op, HX_REDUCES) && op != HX_OP_PROD) || op == HX_OP_ADD ||
           op == HX_OP_SUB || op == HX_OP_MIN || op == HX_OP_MAX || op == HX_OP_WHERE || op == HX_OP_CLAMP ||
           op == HX_OP_ABS || op == HX_OP_CAST || op == HX_OP_DETACH || op == HX_OP_TOPK || op == HX_OP_CUMSUM ||
           op == HX_OP_MAX_POOL || op == HX_OP_AVG_POOL || op == HX_OP_RESIZE;
}

/* Activations such as sigmoid and GELU, whose result can be near zero while their operand is large. */
static bool is_curve(hx_op op) {
    return op == HX_OP_SIGMOID || op == HX_OP_TANH || op == HX_OP_GELU || op == HX_OP_SILU || op == HX_OP_HARDSWISH ||
           op == HX_OP_EXP || op == HX_OP_LOG || op == HX_OP_LOG1P || op == HX_OP_EXPM1 || op == HX_OP_SIN ||
           op == HX_OP_COS || op == HX_OP_LOG_SOFTMAX;
}

static double inherited_scale(const hx_scale *scales, const hx_node *node) {
    if (node->op == HX_OP_MUL) {
        hx_scale a = scale_of(scales, node->in[0]), b = scale_of(scales, node->in[1]);
        return fmax(a.computed * b.own, a.own * b.computed);
    }
    if (node->op == HX_OP_DIV && hx_is_constant(node->in[1]))
        return scale_of(scales, node->in[0]).computed / fmax(scale_of(scales, node->in[1]).own, 1);
    if (is_curve(node->op)) return fmin(scale_of(scales, node->in[0]).computed, 1);
    double scale = 0;
    for (int i = 0; keeps_scale(node->op) && i < node->input_count; i++)
        if (!hx_is_constant(node->in[i])) scale = fmax(scale, scale_of(scales, node->in[i]).computed);
    return scale;
}

void hx_note_scale(hx_scale *scales, const hx_value *value, const void *data) {
    if (!hx_is_float_or_quantized(value)) return;
    hx_scale *scale = &scales[value->id];
    scale->own = fmax(scale->own, largest_magnitude(value, data, &scale->has_nan));
    scale->computed = fmax(scale->own, value->producer ? inherited_scale(scales, value->producer) : 0);
}

double hx_negligible_error(const hx_scale *scales, const hx_value *value) {
    return NEGLIGIBLE * fmin(scales[value->id].computed, 1);
}
