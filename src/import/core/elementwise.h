/* Pointwise formulas that several families of rules share. A `number` is converted to the dtype of the tensor
 * operand. */
#ifndef HX_IMPORT_CORE_ELEMENTWISE_H
#define HX_IMPORT_CORE_ELEMENTWISE_H

#include "import/core/rule.h"

static inline hx_value *hx_number_like(hx_builder *b, const hx_value *x, double number) {
    return hx_scalar(b, x->type.dtype, number);
}
/* The dtype that a pointwise op computes in. It is the result's, unless the op writes in place to a narrower dtype:
 * `x_uint8 %= y_int64` takes the remainder in int64. */
hx_dtype hx_pointwise_dtype(const hx_call *call);
/* The lowest or the highest scalar of a dtype. For a float, that is an infinity. */
hx_value *hx_extreme_number(hx_builder *b, hx_dtype dtype, bool is_lowest);
static inline hx_value *hx_real_self(hx_call *call) { return hx_arg_as(call, "self", call->b->real); }

static inline hx_value *hx_abs(hx_builder *b, hx_value *x) { return hx_unary(b, HX_OP_ABS, x); }
static inline hx_value *hx_exp(hx_builder *b, hx_value *x) { return hx_unary(b, HX_OP_EXP, x); }
static inline hx_value *hx_ln(hx_builder *b, hx_value *x) { return hx_unary(b, HX_OP_LOG, x); }
static inline hx_value *hx_log1p(hx_builder *b, hx_value *x) { return hx_unary(b, HX_OP_LOG1P, x); }
static inline hx_value *hx_sqrt(hx_builder *b, hx_value *x) { return hx_unary(b, HX_OP_SQRT, x); }
static inline hx_value *hx_square(hx_builder *b, hx_value *x) { return hx_mul(b, x, x); }
static inline hx_value *hx_reciprocal(hx_builder *b, hx_value *x) { return hx_div(b, hx_real(b, 1), x); }
/* On bool tensors, hx_min is "and" and hx_max is "or". */
static inline hx_value *hx_min(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_MIN, x, y); }
static inline hx_value *hx_max(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_MAX, x, y); }

static inline hx_value *hx_equal(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_EQ, x, y); }
static inline hx_value *hx_less(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_LT, x, y); }
static inline hx_value *hx_at_most(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_LE, x, y); }
static inline hx_value *hx_is(hx_builder *b, hx_value *x, double number) {
    return hx_binary_number(b, HX_OP_EQ, x, number);
}
static inline hx_value *hx_is_below(hx_builder *b, hx_value *x, double number) {
    return hx_binary_number(b, HX_OP_LT, x, number);
}
static inline hx_value *hx_is_above(hx_builder *b, hx_value *x, double number) {
    return hx_less(b, hx_number_like(b, x, number), x);
}
hx_value *hx_is_nan(hx_builder *b, hx_value *x);
hx_value *hx_is_finite(hx_builder *b, hx_value *x);
/* `number` where the condition holds, else x. */
static inline hx_value *hx_replace(hx_builder *b, hx_value *x, hx_value *condition, double number) {
    return hx_where(b, condition, hx_number_like(b, x, number), x);
}

/* x + number, x * number and x / number. No node is added if the number would change nothing. */
hx_value *hx_plus(hx_builder *b, hx_value *x, double number);
hx_value *hx_times(hx_builder *b, hx_value *x, double number);
hx_value *hx_over(hx_builder *b, hx_value *x, double number);
/* number - x. */
static inline hx_value *hx_taken_from(hx_builder *b, double number, hx_value *x) {
    return hx_sub(b, hx_number_like(b, x, number), x);
}
hx_value *hx_power(hx_builder *b, hx_value *x, double exponent);
/* Adding and multiplying as PyTorch defines them for any dtype, bool included. */
hx_value *hx_any_sum(hx_builder *b, hx_value *x, hx_value *y);
hx_value *hx_any_product(hx_builder *b, hx_value *x, hx_value *y);
/* x times a scalar argument such as `alpha`, whose default is 1. */
hx_value *hx_scaled_by_arg(hx_call *call, hx_value *x, const char *name);
/* Python's // and %, for floats and integers alike: the remainder takes the divisor's sign. */
hx_value *hx_floor_divide(hx_builder *b, hx_value *x, hx_value *y);
hx_value *hx_floor_remainder(hx_builder *b, hx_value *x, hx_value *y);
/* Like hx_clamp, but for a float64 x the bounds are not rounded to float32. */
hx_value *hx_between(hx_builder *b, hx_value *x, double lowest, double highest);
hx_value *hx_ceil(hx_builder *b, hx_value *x);
hx_value *hx_trunc(hx_builder *b, hx_value *x);
/* torch.sign: -1, 0 or 1. NaN gives 0. */
hx_value *hx_sign(hx_builder *b, hx_value *x);
/* True for negative numbers and -0. No IR op can read the sign of a NaN, so NaN counts as positive. */
hx_value *hx_sign_bit(hx_builder *b, hx_value *x);

/* log(1 + exp(x)) and log(exp(x) + exp(y)), with no step that can overflow. */
hx_value *hx_softplus(hx_builder *b, hx_value *x);
hx_value *hx_log_add_exp(hx_builder *b, hx_value *x, hx_value *y);
/* torch.xlogy, given the logarithm of y: x * logarithm, but 0 where x is 0 and y is not NaN. */
hx_value *hx_x_log_y(hx_builder *b, hx_value *x, hx_value *y, hx_value *logarithm);

#endif
