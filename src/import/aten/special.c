/* The error and gamma functions and their relatives. The polynomials are least-squares fits of the relative error at
 * Chebyshev nodes. The comment on each gives its largest relative error, measured in float32. */
#include <math.h>

#include "import/aten/families.h"

#define ERF_SLOPE 1.12837916709551257390 /* the slope of erf at zero: 2 / sqrt(pi) */

/* Evaluates a polynomial in x. The coefficient of the highest power comes first. */
#define POLYNOMIAL(b, x, ...) polynomial(b, x, (const double[]){__VA_ARGS__}, HX_COUNT(((const double[]){__VA_ARGS__})))

static hx_value *polynomial(hx_builder *b, hx_value *x, const double *coefficients, size_t count) {
    if (x->type.dtype == HX_F64 && !hx_is_constant(x))
        return hx_builder_fail(b, HX_UNSUPPORTED, "it is not supported in float64: call .float() first");
    hx_value *sum = hx_real(b, coefficients[0]);
    for (size_t i = 1; i < count; i++) sum = hx_plus(b, hx_mul(b, x, sum), coefficients[i]);
    return sum;
}

/* exp(x^2) * erfc(|x|), with a relative error of at most 1.3e-7. */
static hx_value *scaled_tail(hx_builder *b, hx_value *x) {
    hx_value *t = hx_div(b, hx_real(b, 2), hx_plus(b, hx_abs(b, x), 2));
    return hx_mul(b, t,
                  POLYNOMIAL(b, t, 0.0431954334, -0.234733593, 0.493694933, -0.45497399, 0.132177045, -0.0592113582,
                             0.0934624345, 0.175315976, 0.246884575, 0.282093754, 0.282094795));
}

/* erfc(x). Computing it as 1 - erf(x) would round to zero for large x. */
static hx_value *complementary_error(hx_call *call, hx_value *x) {
    hx_builder *b = call->b;
    hx_value *bell = hx_exp(b, hx_neg(b, hx_square(b, x))), *tail = hx_mul(b, bell, scaled_tail(b, x));
    hx_value *result = hx_where(b, hx_is_below(b, x, 0), hx_taken_from(b, 2, tail), tail);
    return hx_with_slope(call, result, x, hx_times(b, bell, -ERF_SLOPE));
}

static void lower_erfc(hx_call *call) { hx_yield(call, complementary_error(call, hx_real_self(call))); }

static void lower_erfcx(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *tail = scaled_tail(b, x);
    hx_value *result =
        hx_where(b, hx_is_below(b, x, 0), hx_sub(b, hx_times(b, hx_exp(b, hx_square(b, x)), 2), tail), tail);
    hx_yield(call, hx_with_slope(call, result, x, hx_plus(b, hx_times(b, hx_mul(b, x, result), 2), -ERF_SLOPE)));
}

static void lower_ndtr(hx_call *call) {
    hx_builder *b = call->b;
    hx_yield(call, hx_times(b, complementary_error(call, hx_over(b, hx_real_self(call), -M_SQRT2)), 0.5));
}

static void lower_log_ndtr(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_over(b, hx_real_self(call), M_SQRT2);
    hx_value *log_tail = hx_sub(b, hx_ln(b, hx_times(b, scaled_tail(b, x), 0.5)), hx_square(b, x));
    hx_value *result = hx_where(b, hx_is_below(b, x, 0), log_tail, hx_log1p(b, hx_neg(b, hx_exp(b, log_tail))));
    hx_value *slope = hx_times(b, hx_exp(b, hx_neg(b, hx_add(b, result, hx_square(b, x)))), ERF_SLOPE / 2);
    hx_yield(call, hx_with_slope(call, result, x, slope));
}

/* erfinv(y). `complement` is 1 - y^2, which the caller can compute without cancellation. The relative error is at most
 * 1.8e-7 in the middle of the range and 4.4e-6 in the tails. */
static hx_value *inverse_error(hx_call *call, hx_value *y, hx_value *complement) {
    hx_builder *b = call->b;
    hx_value *depth = hx_neg(b, hx_ln(b, complement)), *root = hx_sqrt(b, depth);
    hx_value *central = POLYNOMIAL(b, depth, 1.90726878e-07, -7.0098708e-06, 7.61438516e-05, -0.000179626635,
                                   -0.00228678283, 0.0115273211, 0.232017441, 0.886226821);
    hx_value *tail = POLYNOMIAL(b, hx_reciprocal(b, root), -63.6922949, 116.822663, -82.9045804, 28.8654641,
                                -4.30803138, -0.100804225, -0.100498825, 1.0022588);
    hx_value *result = hx_mul(b, y, hx_where(b, hx_is_below(b, depth, 4), central, hx_mul(b, root, tail)));
    return hx_with_slope(call, result, y, hx_over(b, hx_exp(b, hx_square(b, result)), ERF_SLOPE));
}

static void lower_erfinv(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *y = hx_real_self(call);
    hx_yield(call, inverse_error(call, y, hx_mul(b, hx_taken_from(b, 1, y), hx_plus(b, y, 1))));
}

static void lower_ndtri(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *twice = hx_times(b, hx_real_self(call), 2);
    hx_value *complement = hx_mul(b, twice, hx_taken_from(b, 2, twice));
    hx_yield(call, hx_times(b, inverse_error(call, hx_plus(b, twice, -1), complement), M_SQRT2));
}

static void lower_entr(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    hx_yield(call, hx_replace(b, hx_neg(b, hx_x_log_y(b, x, x, hx_ln(b, x))), hx_is_below(b, x, 0), -INFINITY));
}

/* Stirling's series is accurate to float32 from this argument up. The recurrence shifts every argument by this much. */
#define STIRLING_SHIFT 4

/* pi * (x - round(x)), for the reflection formula. It is exactly 0 at the poles. Only negative x uses the result, so in
 * training other values are replaced by 0.5, which keeps their gradient finite. */
static hx_value *reduced_angle(hx_call *call, hx_value *x) {
    hx_builder *b = call->b;
    if (hx_will_differentiate(call)) x = hx_where(b, hx_is_below(b, x, 0), x, hx_real(b, 0.5));
    return hx_times(b, hx_sub(b, x, hx_unary(b, HX_OP_ROUND, x)), M_PI);
}

static hx_value *log_gamma(hx_call *call, hx_value *x) {
    hx_builder *b = call->b;
    hx_value *size = hx_abs(b, x), *z = hx_plus(b, size, STIRLING_SHIFT), *inverse = hx_reciprocal(b, z);
    hx_value *series = POLYNOMIAL(b, hx_square(b, inverse), -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12);
    hx_value *result = hx_mul(b, hx_plus(b, z, -0.5), hx_plus(b, hx_ln(b, z), -1));
    result = hx_add(b, result, hx_plus(b, hx_mul(b, inverse, series), (log(2 * M_PI) - 1) / 2));
    for (int i = 0; i < STIRLING_SHIFT; i++) result = hx_sub(b, result, hx_ln(b, hx_plus(b, size, i)));

    hx_value *sine = hx_abs(b, hx_unary(b, HX_OP_SIN, reduced_angle(call, x)));
    hx_value *reflected = hx_sub(b, hx_taken_from(b, log(M_PI), hx_add(b, hx_ln(b, size), hx_ln(b, sine))), result);
    return hx_replace(b, hx_where(b, hx_is_below(b, x, 0), reflected, result), hx_is(b, size, INFINITY), INFINITY);
}

static void lower_lgamma(hx_call *call) { hx_yield(call, log_gamma(call, hx_real_self(call))); }

static void lower_mvlgamma(hx_call *call) {
    hx_builder *b = call->b;
    int64_t order = hx_arg_int(call, "p", 1);
    hx_value *arguments =
        hx_sub(b, hx_unsqueeze(b, hx_real_self(call), -1), hx_times(b, hx_iota(b, b->real, order), 0.5));
    hx_value *sum = hx_squeeze(b, hx_along(b, HX_OP_SUM, log_gamma(call, arguments), -1), -1);
    hx_yield(call, hx_plus(b, sum, (double)order * ((double)order - 1) * log(M_PI) / 4));
}

static void lower_digamma(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *is_negative = hx_is_below(b, x, 0);
    hx_value *start = hx_where(b, is_negative, hx_taken_from(b, 1, x), x);
    hx_value *z = hx_plus(b, start, STIRLING_SHIFT), *inverse = hx_reciprocal(b, z);
    hx_value *series = POLYNOMIAL(b, hx_square(b, inverse), 1.0 / 240, -1.0 / 252, 1.0 / 120, -1.0 / 12, 0);
    hx_value *result = hx_add(b, hx_sub(b, hx_ln(b, z), hx_times(b, inverse, 0.5)), series);
    for (int i = 0; i < STIRLING_SHIFT; i++) result = hx_sub(b, result, hx_reciprocal(b, hx_plus(b, start, i)));

    hx_value *angle = reduced_angle(call, x);
    hx_value *cotangent = hx_div(b, hx_unary(b, HX_OP_COS, angle), hx_unary(b, HX_OP_SIN, angle));
    hx_value *reflected = hx_replace(b, hx_sub(b, result, hx_times(b, cotangent, M_PI)), hx_is(b, angle, 0), NAN);
    hx_yield(call, hx_where(b, is_negative, reflected, result));
}

const hx_rule hx_special_rules[] = {
    {"erfc special_erfc", lower_erfc},
    {"special_erfcx", lower_erfcx},
    {"erfinv special_erfinv", lower_erfinv},
    {"special_ndtr", lower_ndtr},
    {"special_log_ndtr", lower_log_ndtr},
    {"special_ndtri", lower_ndtri},
    {"special_entr", lower_entr},
    {"lgamma special_gammaln", lower_lgamma},
    {"mvlgamma special_multigammaln", lower_mvlgamma},
    {"digamma special_digamma special_psi", lower_digamma},
    {0},
};
