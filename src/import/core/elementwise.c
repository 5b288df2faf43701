#include "import/core/elementwise.h"

#include <math.h>

static bool is_integer(hx_dtype dtype) { return dtype != HX_BOOL && !hx_dtype_is_float(dtype); }

hx_dtype hx_pointwise_dtype(const hx_call *call) {
    hx_dtype result = hx_result_dtype(call, 0), promoted = hx_promoted_pointwise(call);
    if (result == HX_F32 && promoted == HX_F64) return call->b->real;
    bool is_wider = is_integer(result) && is_integer(promoted) && hx_dtype_size(promoted) > hx_dtype_size(result);
    return is_wider ? promoted : result;
}

hx_value *hx_is_nan(hx_builder *b, hx_value *x) {
    return hx_has_float_dtype(x) ? hx_not(b, hx_equal(b, x, x)) : hx_full(b, HX_BOOL, x->type.shape, 0);
}

hx_value *hx_is_finite(hx_builder *b, hx_value *x) {
    return hx_has_float_dtype(x) ? hx_is_below(b, hx_abs(b, x), INFINITY) : hx_full(b, HX_BOOL, x->type.shape, 1);
}

hx_value *hx_extreme_number(hx_builder *b, hx_dtype dtype, bool is_lowest) {
    if (hx_dtype_is_float(dtype)) return hx_scalar(b, dtype, is_lowest ? -INFINITY : INFINITY);
    bool is_signed = dtype != HX_BOOL && dtype != HX_U8 && dtype != HX_U16;
    int64_t highest = dtype == HX_BOOL ? 1 : (int64_t)(UINT64_MAX >> (64 - 8 * hx_dtype_size(dtype) + is_signed));
    return hx_int_scalar(b, dtype, !is_lowest ? highest : is_signed ? -highest - 1 : 0);
}

hx_value *hx_plus(hx_builder *b, hx_value *x, double number) {
    return number == 0 ? x : hx_binary_number(b, HX_OP_ADD, x, number);
}

hx_value *hx_times(hx_builder *b, hx_value *x, double number) {
    return number == 1 ? x : hx_binary_number(b, HX_OP_MUL, x, number);
}

hx_value *hx_over(hx_builder *b, hx_value *x, double number) {
    return number == 1 ? x : hx_binary_number(b, HX_OP_DIV, x, number);
}

hx_value *hx_power(hx_builder *b, hx_value *x, double exponent) {
    hx_value *cheap = hx_cheap_power(b, x, exponent);
    return cheap ? cheap : hx_binary_number(b, HX_OP_POW, x, exponent);
}

hx_value *hx_any_sum(hx_builder *b, hx_value *x, hx_value *y) {
    return hx_binary(b, x->type.dtype == HX_BOOL ? HX_OP_MAX : HX_OP_ADD, x, y);
}

hx_value *hx_any_product(hx_builder *b, hx_value *x, hx_value *y) {
    return hx_binary(b, x->type.dtype == HX_BOOL ? HX_OP_MIN : HX_OP_MUL, x, y);
}

hx_value *hx_scaled_by_arg(hx_call *call, hx_value *x, const char *name) {
    if (!hx_has_arg(call, name)) return x;
    hx_value *factor = hx_arg_as(call, name, x->type.dtype);
    double number;
    return hx_as_scalar(factor, &number) && number == 1 ? x : hx_any_product(call->b, x, factor);
}

/* True where C's truncated quotient is one more than the floor, because the remainder and divisor differ in sign. */
static hx_value *rounded_up(hx_builder *b, hx_value *remainder, hx_value *divisor) {
    hx_value *negative = hx_is_below(b, remainder, 0), *positive = hx_is_above(b, remainder, 0);
    double number;
    if (hx_as_scalar(divisor, &number)) return number < 0 ? positive : negative;
    return hx_max(b, hx_min(b, negative, hx_is_above(b, divisor, 0)), hx_min(b, positive, hx_is_below(b, divisor, 0)));
}

hx_value *hx_floor_divide(hx_builder *b, hx_value *x, hx_value *y) {
    double number;
    if (!hx_has_float_dtype(x) && hx_as_scalar(y, &number) && number > 0) {
        if (x->type.dtype == HX_U8 || x->type.dtype == HX_U16) return hx_div(b, x, y);
        /* For a negative x, the floor of x / y is one less than the truncated (x + 1) / y. */
        hx_value *negative = hx_cast(b, hx_is_below(b, x, 0), x->type.dtype);
        return hx_sub(b, hx_div(b, hx_add(b, x, negative), y), negative);
    }
    hx_value *remainder = hx_binary(b, HX_OP_REM, x, y);
    hx_value *excess = hx_cast(b, rounded_up(b, remainder, y), x->type.dtype);
    if (!hx_has_float_dtype(x)) return hx_sub(b, hx_div(b, x, y), excess);

    /* floor(x / y) would be wrong wherever the division rounds up to a whole number, as 1 / 0.1 does. */
    hx_value *quotient = hx_sub(b, hx_unary(b, HX_OP_ROUND, hx_div(b, hx_sub(b, x, remainder), y)), excess);
    if (hx_as_scalar(y, &number) && number != 0) return quotient;
    return hx_where(b, hx_is(b, y, 0), hx_div(b, x, y), quotient);
}

hx_value *hx_floor_remainder(hx_builder *b, hx_value *x, hx_value *y) {
    hx_value *remainder = hx_binary(b, HX_OP_REM, x, y);
    return hx_where(b, rounded_up(b, remainder, y), hx_add(b, remainder, y), remainder);
}

hx_value *hx_between(hx_builder *b, hx_value *x, double lowest, double highest) {
    if (x->type.dtype != HX_F64 || ((float)lowest == lowest && (float)highest == highest))
        return hx_clamp(b, x, (float)lowest, (float)highest);
    return hx_replace(b, hx_replace(b, x, hx_at_most(b, x, hx_real(b, lowest)), lowest),
                      hx_at_most(b, hx_real(b, highest), x), highest);
}

hx_value *hx_ceil(hx_builder *b, hx_value *x) { return hx_neg(b, hx_unary(b, HX_OP_FLOOR, hx_neg(b, x))); }

hx_value *hx_trunc(hx_builder *b, hx_value *x) {
    return hx_where(b, hx_is_below(b, x, 0), hx_ceil(b, x), hx_unary(b, HX_OP_FLOOR, x));
}

hx_value *hx_sign(hx_builder *b, hx_value *x) {
    hx_dtype dtype = x->type.dtype;
    if (dtype == HX_BOOL) return x;
    return hx_sub(b, hx_cast(b, hx_is_above(b, x, 0), dtype), hx_cast(b, hx_is_below(b, x, 0), dtype));
}

hx_value *hx_sign_bit(hx_builder *b, hx_value *x) {
    hx_value *negative = hx_is_below(b, x, 0);
    return hx_has_float_dtype(x) ? hx_max(b, negative, hx_is_below(b, hx_reciprocal(b, x), 0)) : negative;
}

hx_value *hx_softplus(hx_builder *b, hx_value *x) {
    return hx_add(b, hx_binary_number(b, HX_OP_MAX, x, 0), hx_log1p(b, hx_exp(b, hx_neg(b, hx_abs(b, x)))));
}

hx_value *hx_log_add_exp(hx_builder *b, hx_value *x, hx_value *y) {
    hx_value *larger = hx_max(b, x, y);
    /* Set the gap to 0 where x equals y, since inf - inf would be NaN. */
    hx_value *gap = hx_replace(b, hx_sub(b, hx_min(b, x, y), larger), hx_equal(b, x, y), 0);
    return hx_add(b, larger, hx_log1p(b, hx_exp(b, gap)));
}

hx_value *hx_x_log_y(hx_builder *b, hx_value *x, hx_value *y, hx_value *logarithm) {
    return hx_replace(b, hx_mul(b, x, logarithm), hx_min(b, hx_is(b, x, 0), hx_equal(b, y, y)), 0);
}
