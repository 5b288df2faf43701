/* Arithmetic on two or three broadcast operands. Each is first cast to the op's dtype. */
#include <math.h>
#include <string.h>

#include "import/aten/families.h"
#include "import/core/importer.h"

static hx_value *operand(hx_call *call, const char *name) { return hx_arg_as(call, name, hx_pointwise_dtype(call)); }

/* An operand of a basic op. PyTorch first rounds it to the op's dtype, so in float16 `x + 0.1` adds 0.09998. */
static hx_value *term(hx_call *call, const char *name) {
    hx_dtype dtype = hx_promoted_pointwise(call);
    return call->state->rounds && hx_dtype_is_float(dtype) ? hx_arg_rounded(call, name, dtype) : operand(call, name);
}

/* The second operand of a product or a quotient. PyTorch keeps it in float32 if it is a single number. */
static hx_value *factor(hx_call *call) {
    hx_value *y = operand(call, "other");
    return hx_count(y) == 1 ? y : term(call, "other");
}

/* For ops that map directly to one IR op, which is the variant. */
static void lower_binary(hx_call *call) {
    hx_yield(call, hx_binary(call->b, call->variant, term(call, "self"), term(call, "other")));
}

static void lower_add(hx_call *call) {
    hx_yield(call, hx_any_sum(call->b, term(call, "self"), hx_scaled_by_arg(call, term(call, "other"), "alpha")));
}

static void lower_sub(hx_call *call) {
    bool reversed = call->variant;
    hx_value *x = term(call, reversed ? "other" : "self"), *y = term(call, reversed ? "self" : "other");
    hx_yield(call, hx_sub(call->b, x, hx_scaled_by_arg(call, y, "alpha")));
}

static void lower_mul(hx_call *call) { hx_yield(call, hx_any_product(call->b, term(call, "self"), factor(call))); }

static hx_value *truncated_quotient(hx_call *call, hx_value *x, hx_value *y) {
    hx_builder *b = call->b;
    hx_value *quotient = hx_div(b, x, y);
    if (!hx_has_float_dtype(x)) return quotient;
    if (call->state->rounds && hx_count(y) != 1)
        quotient = hx_cast(b, hx_cast(b, quotient, hx_promoted_pointwise(call)), x->type.dtype);
    return hx_trunc(b, quotient);
}

/* The variant is true for floor_divide. */
static void lower_div(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = term(call, "self"), *y = factor(call);
    const char *rounding = hx_arg_text(call, "rounding_mode", call->variant ? "floor" : NULL);
    if (!rounding)
        hx_yield(call, hx_div(b, x, y));
    else if (!strcmp(rounding, "floor"))
        hx_yield(call, hx_floor_divide(b, x, y));
    else if (!strcmp(rounding, "trunc"))
        hx_yield(call, truncated_quotient(call, x, y));
    else
        hx_refuse(call, "rounding_mode '%s' is not supported", rounding);
}

static void lower_remainder(hx_call *call) {
    hx_yield(call, hx_floor_remainder(call->b, term(call, "self"), term(call, "other")));
}

static void lower_pow(hx_call *call) {
    hx_builder *b = call->b;
    bool is_bool = hx_result_dtype(call, 0) == HX_BOOL;
    hx_value *x = is_bool ? hx_arg_as(call, "self", HX_I32) : term(call, "self");
    hx_value *exponent = is_bool ? hx_arg_as(call, "exponent", HX_I32) : term(call, "exponent");
    double number; /* it holds an integer exactly only below 2^53 */
    bool is_number = hx_rank(exponent) == 0 && hx_as_scalar(exponent, &number) && fabs(number) < 0x1p53;
    hx_yield(call, is_number ? hx_power(b, x, number) : hx_binary(b, HX_OP_POW, x, exponent));
}

static hx_value *two_to(hx_builder *b, hx_value *exponent) { return hx_binary(b, HX_OP_POW, hx_real(b, 2), exponent); }

/* An integer exponent is applied in thirds, since 2 to its power may overflow where the result does not. Past `limit`,
 * every number has already reached zero or infinity. */
static void lower_ldexp(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *exponent = operand(call, "other");
    if (!hx_dtype_is_float(hx_arg_torch_dtype(call, "other"))) {
        float limit = b->real == HX_F64 ? 2100 : 300;
        exponent = hx_clamp(b, exponent, -limit, limit);
        hx_value *third = hx_trunc(b, hx_times(b, exponent, 1.0 / 3)), *step = two_to(b, third);
        x = hx_mul(b, hx_mul(b, x, step), step);
        exponent = hx_sub(b, exponent, hx_times(b, third, 2));
    }
    hx_yield(call, hx_mul(b, x, two_to(b, exponent)));
}

/* fmin and fmax, which return the other operand if one is NaN. */
static void lower_nan_extreme(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = operand(call, "self"), *y = operand(call, "other");
    hx_value *result = hx_binary(b, call->variant, x, y);
    if (hx_has_old_tie_gradients(call)) result = hx_with_closed_bounds(call, result, x);
    if (hx_has_float_dtype(x)) result = hx_where(b, hx_equal(b, x, x), hx_where(b, hx_equal(b, y, y), result, x), y);
    hx_yield(call, result);
}

static void lower_add_combined(hx_call *call) {
    hx_value *combined = hx_binary(call->b, call->variant, operand(call, "tensor1"), operand(call, "tensor2"));
    hx_yield(call, hx_add(call->b, operand(call, "self"), hx_scaled_by_arg(call, combined, "value")));
}

/* Interpolates from the nearer end, so that weights of 0 and 1 give `start` and `end` exactly. */
static void lower_lerp(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *start = operand(call, "self"), *end = operand(call, "end"), *weight = operand(call, "weight");
    hx_value *near_start = hx_is_below(b, hx_abs(b, weight), 0.5);
    hx_value *step = hx_mul(b, hx_sub(b, end, start), hx_where(b, near_start, weight, hx_plus(b, weight, -1)));
    double is_near;
    if (hx_as_scalar(near_start, &is_near))
        hx_yield(call, hx_add(b, is_near != 0 ? start : end, step));
    else
        hx_yield(call, hx_add(b, hx_where(b, near_start, start, end), step));
}

/* Computes longer * sqrt(1 + (shorter / longer)^2), so that no square can overflow. */
static void lower_hypot(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_abs(b, operand(call, "self")), *y = hx_abs(b, operand(call, "other"));
    hx_value *longer = hx_max(b, x, y);
    hx_value *ratio = hx_replace(b, hx_div(b, hx_min(b, x, y), longer), hx_equal(b, x, y), 1);
    hx_value *length = hx_mul(b, longer, hx_sqrt(b, hx_plus(b, hx_square(b, ratio), 1)));
    hx_yield(call, hx_replace(b, length, hx_max(b, hx_is(b, x, INFINITY), hx_is(b, y, INFINITY)), INFINITY));
}

static void lower_copysign(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *size = hx_abs(b, operand(call, "self"));
    hx_yield(call, hx_where(b, hx_sign_bit(b, operand(call, "other")), hx_neg(b, size), size));
}

static void lower_heaviside(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = operand(call, "self");
    hx_value *step = hx_cast(b, hx_is_above(b, x, 0), x->type.dtype);
    hx_yield(call, hx_where(b, hx_is(b, x, 0), operand(call, "values"), step));
}

static void lower_logaddexp(hx_call *call) {
    hx_builder *b = call->b;
    double unit = call->variant == 2 ? M_LN2 : 1;
    hx_value *x = hx_times(b, operand(call, "self"), unit), *y = hx_times(b, operand(call, "other"), unit);
    hx_yield(call, hx_over(b, hx_log_add_exp(b, x, y), unit));
}

static void lower_xlogy(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = operand(call, "self"), *y = operand(call, "other"), *logarithm = hx_unary(b, call->variant, y);
    if (!hx_will_differentiate(call)) {
        hx_yield(call, hx_x_log_y(b, x, y, logarithm));
        return;
    }
    /* Zero the logarithm only where 0 * inf would be NaN. A finite logarithm is the gradient for x, even at x = 0. */
    hx_value *vanishes = hx_min(b, hx_min(b, hx_is(b, x, 0), hx_equal(b, y, y)), hx_not(b, hx_is_finite(b, logarithm)));
    hx_yield(call, hx_mul(b, x, hx_replace(b, logarithm, vanishes, 0)));
}

const hx_rule hx_arithmetic_rules[] = {
    {"add", lower_add},
    {"sub subtract", lower_sub},
    {"rsub", lower_sub, true},
    {"mul multiply", lower_mul},
    {"div divide true_divide", lower_div},
    {"floor_divide", lower_div, true},
    {"fmod", lower_binary, HX_OP_REM},
    {"remainder", lower_remainder},
    {"pow float_power", lower_pow},
    {"ldexp", lower_ldexp},
    {"minimum min.other", lower_binary, HX_OP_MIN},
    {"maximum max.other", lower_binary, HX_OP_MAX},
    {"fmin", lower_nan_extreme, HX_OP_MIN},
    {"fmax", lower_nan_extreme, HX_OP_MAX},
    {"atan2 arctan2", lower_binary, HX_OP_ATAN2},
    {"addcmul", lower_add_combined, HX_OP_MUL},
    {"addcdiv", lower_add_combined, HX_OP_DIV},
    {"lerp", lower_lerp},
    {"hypot", lower_hypot},
    {"copysign", lower_copysign},
    {"heaviside", lower_heaviside},
    {"logaddexp", lower_logaddexp},
    {"logaddexp2", lower_logaddexp, 2},
    {"xlogy special_xlogy", lower_xlogy, HX_OP_LOG},
    {"special_xlog1py", lower_xlogy, HX_OP_LOG1P},
    {0},
};
