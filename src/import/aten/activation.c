/* Clamps, and activation functions that have no IR op of their own. They avoid WHERE if they can, because the
 * unselected operand would still widen a quantized range or overflow float16. */
#include <math.h>
#include <string.h>

#include "import/aten/families.h"
#include "import/core/draws.h"

/* Whether a bound is absent or a known number. A known number is stored in *out. */
static bool is_fixed_bound(const hx_value *bound, double *out) {
    return !bound || (hx_rank(bound) == 0 && hx_as_scalar(bound, out) && !isnan(*out));
}

/* Clamps x. Either bound may be NULL. */
static hx_value *bounded(hx_builder *b, hx_value *x, hx_value *lowest, hx_value *highest) {
    double low = -INFINITY, high = INFINITY;
    if (hx_has_float_dtype(x) && is_fixed_bound(lowest, &low) && is_fixed_bound(highest, &high))
        return hx_between(b, x, HX_MIN(low, high), high);
    if (lowest) x = hx_max(b, x, lowest);
    return highest ? hx_min(b, x, highest) : x;
}

static hx_value *bound_arg(hx_call *call, const char *name) {
    return hx_has_arg(call, name) ? hx_arg_as(call, name, hx_pointwise_dtype(call)) : NULL;
}

static void lower_clamp(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, "self", hx_pointwise_dtype(call));
    hx_value *lowest = bound_arg(call, "min"), *highest = bound_arg(call, "max"), *y = bounded(b, x, lowest, highest);
    hx_yield(call, hx_has_old_tie_gradients(call) ? hx_with_closed_bounds(call, y, x) : y);
}

static void lower_hardtanh(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    hx_value *lowest = hx_number_value(b, hx_arg_number(call, "min_val", hx_int_number(-1)), x->type.dtype);
    hx_value *highest = hx_number_value(b, hx_arg_number(call, "max_val", hx_int_number(1)), x->type.dtype);
    hx_yield(call, bounded(b, x, lowest, highest));
}

/* The variant is the upper bound, or 0 for none. */
static void lower_relu(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    hx_yield(call, bounded(b, x, hx_number_like(b, x, 0), call->variant ? hx_number_like(b, x, call->variant) : NULL));
}

static void lower_hardsigmoid(hx_call *call) {
    hx_builder *b = call->b;
    hx_yield(call, hx_clamp(b, hx_plus(b, hx_times(b, hx_real_self(call), 1.0 / 6), 0.5), 0, 1));
}

static void lower_leaky_relu(hx_call *call) {
    double slope = hx_arg_real(call, "negative_slope", 0.01);
    hx_yield(call, hx_binary_number(call->b, HX_OP_PRELU, hx_real_self(call), slope));
}

static void lower_rrelu(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    double lowest = hx_arg_real(call, "lower", 1.0 / 8), highest = hx_arg_real(call, "upper", 1.0 / 3);
    hx_arg_irrelevant(call, "noise"); /* PyTorch keeps the slopes there for its backward pass */
    if (!hx_arg_bool(call, "training", false) || !hx_dropout_is_live(call, 1)) {
        hx_yield(call, hx_binary_number(b, HX_OP_PRELU, x, (lowest + highest) / 2));
        return;
    }
    hx_value *slopes = hx_plus(b, hx_times(b, hx_draw_uniform(call, x->type.shape), highest - lowest), lowest);
    hx_yield(call, hx_where(b, hx_is_above(b, x, 0), x, hx_mul(b, x, slopes)));
}

static void lower_prelu(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *slope = hx_arg_as(call, "weight", b->real);
    bool is_shaped = call->variant;
    if (hx_count(slope) == 1)
        slope = hx_reshape(b, slope, HX_SCALAR_SHAPE);
    else if (!is_shaped && hx_needs_rank(call, x, 2, HX_MAX_RANK))
        slope = hx_laid_along(b, slope, 1, hx_rank(x));
    hx_yield(call, hx_binary(b, HX_OP_PRELU, x, slope));
}

static hx_value *elu(hx_call *call, double alpha, double scale, double input_scale) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    /* Training uses WHERE: clamps have no gradient at 0, so a layer initialized to zeros would never learn. */
    hx_value *negative =
        hx_will_differentiate(call) ? hx_replace(b, x, hx_is_above(b, x, 0), 0) : hx_clamp(b, x, -INFINITY, 0);
    hx_value *curve = hx_unary(b, HX_OP_EXPM1, hx_times(b, negative, input_scale));
    return hx_times(b, hx_add(b, hx_clamp(b, x, 0, INFINITY), hx_times(b, curve, alpha)), scale);
}

static void lower_elu(hx_call *call) {
    double alpha = hx_arg_real(call, "alpha", 1), scale = hx_arg_real(call, "scale", 1);
    hx_yield(call, elu(call, alpha, scale, hx_arg_real(call, "input_scale", 1)));
}

static void lower_celu(hx_call *call) {
    double alpha = hx_arg_real(call, "alpha", 1);
    hx_yield(call, elu(call, alpha, 1, 1 / alpha));
}

static void lower_selu(hx_call *call) { hx_yield(call, elu(call, 1.6732632423543772, 1.0507009873554805, 1)); }

static void lower_gelu(hx_call *call) {
    const char *method = hx_arg_text(call, "approximate", "none");
    hx_attr attr = {.gelu = {.approximate = !strcmp(method, "tanh")}};
    if (!attr.gelu.approximate && strcmp(method, "none") != 0)
        hx_refuse(call, "approximate='%s' is not supported", method);
    hx_value *x = hx_real_self(call);
    hx_yield(call, hx_emit(call->b, HX_OP_GELU, &x, 1, &attr));
}

/* From here up, softplus(x) rounds to x in float32, so a threshold changes nothing. */
#define SOFTPLUS_IS_LINEAR 17

static void lower_softplus(hx_call *call) {
    hx_builder *b = call->b;
    double beta = hx_arg_real(call, "beta", 1), threshold = hx_arg_real(call, "threshold", 20);
    hx_value *x = hx_real_self(call), *scaled = hx_times(b, x, beta);
    hx_value *result = hx_over(b, hx_softplus(b, scaled), beta);
    hx_yield(call, threshold >= SOFTPLUS_IS_LINEAR && b->real == HX_F32
                       ? result
                       : hx_where(b, hx_is_above(b, scaled, threshold), x, result));
}

static void lower_mish(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    hx_yield(call, hx_mul(b, x, hx_unary(b, HX_OP_TANH, hx_softplus(b, x))));
}

static void lower_log_sigmoid(hx_call *call) {
    hx_builder *b = call->b;
    hx_yield(call, hx_neg(b, hx_softplus(b, hx_neg(b, hx_real_self(call)))));
}

static void lower_threshold(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    hx_dtype dtype = hx_arg_torch_dtype(call, "self");
    hx_value *is_low = hx_at_most(b, hx_arg_rounded(call, "self", dtype), hx_arg_as(call, "threshold", x->type.dtype));
    hx_yield(call, hx_where(b, is_low, hx_arg_as(call, "value", x->type.dtype), x));
}

static void lower_hardshrink(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    hx_yield(call, hx_replace(b, x, hx_at_most(b, hx_abs(b, x), hx_real(b, hx_arg_real(call, "lambd", 0.5))), 0));
}

static void lower_softshrink(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    double width = hx_arg_real(call, "lambd", 0.5);
    hx_value *slope = hx_cast(b, hx_is_above(b, hx_abs(b, x), width), b->real);
    hx_yield(call, hx_with_slope(call, hx_sub(b, x, hx_between(b, x, -width, width)), x, slope));
}

static void lower_glu(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    int axis = hx_arg_axis(call, "dim", hx_rank(x), -1);
    if (!hx_needs_rank(call, x, 1, HX_MAX_RANK)) return;
    int64_t half = hx_dim(x, axis) / 2;
    hx_value *gate = hx_unary(b, HX_OP_SIGMOID, hx_slice(b, x, axis, half, half, 1));
    hx_yield(call, hx_mul(b, hx_slice(b, x, axis, 0, half, 1), gate));
}

const hx_rule hx_activation_rules[] = {
    {"clamp clip clamp_min clamp_max", lower_clamp},
    {"hardtanh", lower_hardtanh},
    {"relu", lower_relu},
    {"relu6", lower_relu, 6},
    {"hardsigmoid", lower_hardsigmoid},
    {"leaky_relu", lower_leaky_relu},
    {"rrelu rrelu_with_noise rrelu_with_noise_functional", lower_rrelu},
    {"prelu", lower_prelu},
    {"_prelu_kernel", lower_prelu, true},
    {"elu", lower_elu},
    {"celu", lower_celu},
    {"selu", lower_selu},
    {"gelu", lower_gelu},
    {"softplus", lower_softplus},
    {"mish", lower_mish},
    {"log_sigmoid log_sigmoid_forward", lower_log_sigmoid},
    {"threshold", lower_threshold},
    {"hardshrink", lower_hardshrink},
    {"softshrink", lower_softshrink},
    {"glu", lower_glu},
    {0},
};
