/* Elementary functions on vectors. The polynomials are minimax fits. NaN and infinity are handled as libm does. */
#ifndef HX_CPU_KERNELS_VECTOR_MATH_H
#define HX_CPU_KERNELS_VECTOR_MATH_H

#include <math.h>

#include "cpu/kernels/vector/vector.h"

#define HX_LOG2_E 1.44269504F
/* ln 2 = HIGH + LOW. HIGH has so few bits that multiplying it by a small integer is exact. */
#define HX_LN2_HIGH 0.693359375F
#define HX_LN2_LOW (-2.12194440e-4F)

HX_INLINE hx_floats hx_horner(hx_floats x, const float *coefficients, int count) {
    hx_floats sum = hx_splat(coefficients[0]);
    HX_UNROLL for (int i = 1; i < count; i++) sum = hx_fma(sum, x, hx_splat(coefficients[i]));
    return sum;
}

/* The coefficients run from the highest power down. */
#define HX_POLYNOMIAL(x, ...) \
    hx_horner(x, (const float[]){__VA_ARGS__}, (int)(sizeof((const float[]){__VA_ARGS__}) / sizeof(float)))

/* Both return NaN if either operand is NaN. */
HX_INLINE hx_floats hx_maximum(hx_floats a, hx_floats b) { return hx_select(hx_is_nan(b), b, hx_at_least(a, b)); }
HX_INLINE hx_floats hx_minimum(hx_floats a, hx_floats b) { return hx_select(hx_is_nan(b), b, hx_at_most(a, b)); }

/* Negates the lanes in which `sign` has its top bit set. */
HX_INLINE hx_floats hx_flip_sign(hx_floats v, hx_bits sign) { return (hx_floats)((hx_bits)v ^ (sign & 0x80000000U)); }

/* v * 2^power, for v from 0.5 to 2 and a whole power from -200 to 200. Where no instruction does this, the power is
 * applied in two halves, because the whole may not fit a float's exponent. A NaN power must come with a NaN v. */
HX_INLINE hx_floats hx_scale_by_power(hx_floats v, hx_floats power) {
#if defined(__AVX512F__)
    return _mm512_scalef_ps(v, power);
#else
    hx_ints whole = __builtin_convertvector(power, hx_ints), half = whole >> 1;
    return v * (hx_floats)(((hx_bits)half + 127) << 23) * (hx_floats)(((hx_bits)whole - (hx_bits)half + 127) << 23);
#endif
}

/* For x from -0.5 to 0.5. */
HX_INLINE hx_floats hx_exp2_of_fraction(hx_floats x) {
    return HX_POLYNOMIAL(x, 0.00132647271F, 0.00967151286F, 0.0555073375F, 0.240222421F, 0.693146978F, 1);
}

/* Adding this rounds a float to an integer n, and leaves the biased exponent of 2^n in the low bits. */
#define HX_EXPONENT_ROUNDER (0x1.8p23F + 127)

/* 2^x for x from -127.4 to 128. Relative error 2e-7, but it is 0 below -126.5, and infinite above 127.5. */
HX_INLINE hx_floats hx_exp2_in_range(hx_floats x) {
    hx_floats rounded = x + HX_EXPONENT_ROUNDER;
    return hx_exp2_of_fraction(x - (rounded - HX_EXPONENT_ROUNDER)) * (hx_floats)((hx_bits)rounded << 23);
}

/* e^x for x of at most 0, or NaN, as a softmax needs. Results under 2^-126 may be 0. */
HX_INLINE hx_floats hx_exp_of_negative(hx_floats x) {
    return hx_exp2_in_range(hx_at_least(x * HX_LOG2_E, hx_splat(-127)));
}

/* Returns f and stores `whole`, an integer, such that e^x = (1 + f) * 2^whole. */
HX_INLINE hx_floats hx_split_exp(hx_floats x, hx_floats *out_whole) {
    x = hx_limit(x, hx_splat(-120), hx_splat(120));
    hx_floats whole = *out_whole = hx_round(x * HX_LOG2_E);
    hx_floats rest = hx_fma(whole, hx_splat(-HX_LN2_LOW), hx_fma(whole, hx_splat(-HX_LN2_HIGH), x));
    hx_floats series = HX_POLYNOMIAL(rest, 0.00138825218F, 0.00836651913F, 0.0416671998F, 0.166665436F, 0.499999982F);
    return hx_fma(rest * rest, series, rest);
}

/* Relative error 2e-7. */
HX_INLINE hx_floats hx_exp(hx_floats x) {
    hx_floats whole, fraction = hx_split_exp(x, &whole);
    return hx_scale_by_power(fraction + 1, whole);
}

/* Relative error 4e-7. */
HX_INLINE hx_floats hx_expm1(hx_floats x) {
    hx_floats whole, fraction = hx_split_exp(x, &whole);
    return hx_select(hx_equal(whole, hx_zeros()), fraction, hx_scale_by_power(fraction + 1, whole) - 1);
}

/* Returns m, from sqrt(0.5) to sqrt(2), and stores the integer `power`, such that a positive x is m * 2^power. */
HX_INLINE hx_floats hx_split_power(hx_floats x, hx_floats *out_power) {
    const uint32_t root_half = 0x3f3504f3;
    hx_mask is_tiny = hx_less(x, hx_splat(0x1p-126F));
    hx_bits bits = (hx_bits)hx_select(is_tiny, x * 0x1p23F, x) - root_half;
    hx_floats power = __builtin_convertvector((hx_ints)bits >> 23, hx_floats);
    *out_power = hx_select(is_tiny, power - 23, power);
    return (hx_floats)((bits & 0x7fffffU) + root_half);
}

/* Relative error 2e-7. */
HX_INLINE hx_floats hx_ln(hx_floats x) {
    hx_floats power, rest = hx_split_power(x, &power) - 1;
    hx_floats series = HX_POLYNOMIAL(rest, 0.0873484106F, -0.143075264F, 0.149179763F, -0.165705078F, 0.199620719F,
                                     -0.250017553F, 0.333339502F, -0.499999916F);
    hx_floats result = hx_fma(power, hx_splat(HX_LN2_HIGH), hx_fma(rest * rest, series, power * HX_LN2_LOW) + rest);
    result = hx_select(hx_less(x, hx_splat(INFINITY)), result, x);
    result = hx_select(hx_equal(x, hx_zeros()), hx_splat(-INFINITY), result);
    return hx_select(hx_less(x, hx_zeros()), hx_splat(NAN), result);
}

/* The factor x / ((1 + x) - 1) corrects for the rounding of 1 + x. Relative error 4e-7. */
HX_INLINE hx_floats hx_log1p(hx_floats x) {
    hx_floats sum = x + 1, rounded = sum - 1;
    hx_floats correction = hx_select(hx_equal(rounded, x), hx_splat(1), x / rounded);
    return hx_select(hx_equal(rounded, hx_zeros()), x, hx_ln(sum) * correction);
}

/* x * sigmoid(gate). Its error is about what one more rounding of `gate` would cause. */
HX_INLINE hx_floats hx_gated(hx_floats x, hx_floats gate) {
    return x / (hx_exp2_in_range(hx_limit(gate * -HX_LOG2_E, hx_splat(-127), hx_splat(128))) + 1);
}

/* e / (e + 2), where e is expm1(2|x|). Relative error 4e-7. */
HX_INLINE hx_floats hx_tanh(hx_floats x) {
    const hx_floats size = hx_at_most(hx_abs(x), hx_splat(10)), slope = hx_splat(2 * HX_LOG2_E);
    const hx_floats rounded = hx_fma(size, slope, hx_splat(HX_EXPONENT_ROUNDER));
    const hx_floats rest = hx_fma(size, slope, HX_EXPONENT_ROUNDER - rounded),
                    scale = (hx_floats)((hx_bits)rounded << 23);
    hx_floats series =
        HX_POLYNOMIAL(rest, 0.000154035451F, 0.00133907592F, 0.00961823751F, 0.0555035739F, 0.240226498F, 0.693147188F);
    hx_floats e = hx_fma(series, rest * scale, scale - 1);
    return hx_flip_sign(e / (e + 2), (hx_bits)x);
}

/* The chance that a standard normal variable exceeds x, for x >= 0. Absolute error 3e-7, and exactly 0 from 13 on. */
HX_INLINE hx_floats hx_normal_tail(hx_floats x) {
    return hx_exp2_in_range(HX_POLYNOMIAL(hx_at_most(x, hx_splat(12.98F)), 2.38629159e-05F, -0.000689349485F,
                                          0.00782352145F, -0.05302768F, -0.459041512F, -1.15112185F, -1));
}

/* Relative error 6e-7. */
HX_INLINE hx_floats hx_erf(hx_floats x) {
    hx_floats size = hx_abs(x);
    hx_floats near = x * HX_POLYNOMIAL(x * x, -0.000674954057F, 0.00511434985F, -0.026834627F, 0.112833766F,
                                       -0.376126188F, 1.12837917F);
    hx_floats far = hx_fma(hx_normal_tail(size * 1.41421356F), hx_splat(-2), hx_splat(1));
    return hx_select(hx_less(size, hx_splat(0.75F)), near, hx_flip_sign(far, (hx_bits)x));
}

HX_INLINE hx_floats hx_gelu(hx_floats x) {
    hx_floats tail = hx_normal_tail(hx_abs(x));
    return x * hx_select(hx_less(x, hx_zeros()), tail, 1 - tail);
}

HX_INLINE hx_floats hx_gelu_by_tanh(hx_floats x) {
    return hx_gated(x, x * hx_fma(x * x, hx_splat(1.59576912F * 0.044715F), hx_splat(1.59576912F)));
}

HX_INLINE hx_floats hx_hardswish(hx_floats x) {
    return x * hx_limit(hx_fma(x, hx_splat(1.0F / 6), hx_splat(0.5F)), hx_zeros(), hx_splat(1));
}

/* Absolute error 2e-7. Above 8192 the range reduction is inaccurate, so such lanes are computed by libm. */
HX_INLINE hx_floats hx_sin_or_cos(hx_floats x, bool is_cos) {
    const float largest = 8192;
    hx_floats turns = hx_round(hx_fma(x, hx_splat(0.318309886F), hx_splat(is_cos ? 0.5F : 0)));
    hx_floats multiple = is_cos ? turns - 0.5F : turns;
    hx_floats rest = hx_fma(multiple, hx_splat(-3.140625F), x); /* pi in three parts */
    rest = hx_fma(multiple, hx_splat(-9.67502593994140625e-4F), rest);
    rest = hx_fma(multiple, hx_splat(-1.509957990978376432e-7F), rest);
    hx_floats square = rest * rest;
    hx_floats series = HX_POLYNOMIAL(square, 2.60402357e-06F, -0.000198088474F, 0.00833305655F, -0.166666592F);
    hx_floats result = hx_flip_sign(hx_fma(rest * square, series, rest), (hx_bits)(turns + 0x1.8p23F) << 31);
    if (!hx_any(hx_less(hx_splat(largest), hx_abs(x)))) return result;
    for (int i = 0; i < HX_LANES; i++) {
        if (fabsf(x[i]) > largest) result[i] = is_cos ? cosf(x[i]) : sinf(x[i]);
    }
    return result;
}

HX_INLINE hx_mask hx_has_sign_bit(hx_floats x) { return hx_less(hx_flip_sign(hx_splat(1), (hx_bits)x), hx_zeros()); }

/* The angle of the point (x, y). Relative error 3e-7. */
HX_INLINE hx_floats hx_atan2(hx_floats y, hx_floats x) {
    const hx_floats across = hx_abs(x), up = hx_abs(y);
    const hx_mask is_steep = hx_less(across, up);
    hx_floats slope = hx_select(is_steep, across, up) / hx_select(is_steep, up, across);
    /* Two zeros have slope 0, and two infinities slope 1. */
    slope = hx_select(hx_equal(across, up), hx_select(hx_equal(up, hx_zeros()), up, hx_splat(1)), slope);
    const hx_floats square = slope * slope;
    const hx_floats series = HX_POLYNOMIAL(square, 0.00292040596F, -0.0163668734F, 0.0432102935F, -0.0755209406F,
                                           0.106659542F, -0.14211044F, 0.199937716F, -0.333331527F);
    hx_floats angle = hx_fma(slope * square, series, slope);
    angle = hx_select(is_steep, (float)M_PI_2 - angle, angle);
    return hx_flip_sign(hx_select(hx_has_sign_bit(x), (float)M_PI - angle, angle), (hx_bits)y);
}

/* A double for each lane of an hx_floats. It fills two registers, so it is not passed to functions. */
typedef double hx_doubles __attribute__((vector_size(2 * sizeof(hx_floats))));
#define HX_TO_DOUBLES(v) __builtin_convertvector(v, hx_doubles)
#define HX_TO_FLOATS(v) __builtin_convertvector(v, hx_floats)

/* fmodf, exactly. Lanes whose quotient is 2^23 or more, or which hold an infinity or a NaN, are computed by libm. */
HX_INLINE hx_floats hx_remainder(hx_floats x, hx_floats y) {
    const hx_floats size = hx_abs(x), divisor = hx_abs(y), quotient = hx_floor(size / divisor);
    hx_floats rest = HX_TO_FLOATS(HX_TO_DOUBLES(size) - HX_TO_DOUBLES(quotient) * HX_TO_DOUBLES(divisor));
    rest = hx_select(hx_less(rest, hx_zeros()), rest + divisor, rest); /* the division may have rounded up */
    rest = hx_select(hx_less(quotient, hx_splat(0x1p23F)), hx_flip_sign(rest, (hx_bits)x), hx_splat(NAN));
    if (!hx_any(hx_is_nan(rest))) return rest;
    for (int i = 0; i < HX_LANES; i++) {
        if (isnan(rest[i])) rest[i] = fmodf(x[i], y[i]);
    }
    return rest;
}

/* 2^(y * log2 x) for x of at least 0. The leading terms of both series are doubles, so that 10^2 is exactly 100. */
HX_INLINE hx_floats hx_power_of_size(hx_floats x, hx_floats y) {
    hx_floats exponent;
    const hx_doubles mantissa = HX_TO_DOUBLES(hx_split_power(x, &exponent));
    exponent = hx_select(hx_less(x, hx_splat(INFINITY)), exponent, x);
    exponent = hx_select(hx_equal(x, hx_zeros()), hx_splat(-INFINITY), exponent);
    /* ln m = 2 * (s + s^3 / 3 + s^5 / 5 + ...), where s = (m - 1) / (m + 1). */
    const hx_doubles s = (mantissa - 1) / (mantissa + 1), square = s * s;
    const hx_floats log_tail = HX_POLYNOMIAL(HX_TO_FLOATS(square), 1.0F / 11, 1.0F / 9, 1.0F / 7, 1.0F / 5);
    const hx_doubles log_series = 1 + square * (1.0 / 3 + square * HX_TO_DOUBLES(log_tail));
    const hx_doubles power = HX_TO_DOUBLES(y) * (HX_TO_DOUBLES(exponent) + s * (2 / M_LN2) * log_series);

    const hx_floats whole = hx_round(hx_limit(HX_TO_FLOATS(power), hx_splat(-200), hx_splat(200)));
    const hx_doubles rest = (power - HX_TO_DOUBLES(whole)) * M_LN2;
    const hx_floats exp_tail =
        HX_POLYNOMIAL(HX_TO_FLOATS(rest), 1.0F / 40320, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6);
    const hx_floats fraction = HX_TO_FLOATS(1 + rest + rest * rest * (0.5 + rest * HX_TO_DOUBLES(exp_tail)));
    return hx_scale_by_power(hx_select(hx_equal(hx_abs(whole), hx_splat(200)), hx_splat(1), fraction), whole);
}

/* powf. Relative error 1e-7. */
HX_INLINE hx_floats hx_pow(hx_floats x, hx_floats y) {
    const hx_floats size = hx_abs(x), one = hx_splat(1), half = y * 0.5F;
    hx_floats result = hx_select(hx_equal(size, one), one, hx_power_of_size(size, y));
    result = hx_select(hx_equal(y, hx_zeros()), one, result);
    if (!hx_any(hx_has_sign_bit(x))) return result;
    /* An odd power keeps the sign. A fractional power of a negative number is NaN, unless that number is infinite. */
    const hx_floats of_whole = hx_select(hx_equal(hx_floor(half), half), result, hx_flip_sign(result, (hx_bits)x));
    const hx_floats finite = hx_select(hx_equal(size, hx_splat(INFINITY)), size, x);
    const hx_floats of_fraction = hx_select(hx_less(finite, hx_zeros()), hx_splat(NAN), result);
    return hx_select(hx_equal(hx_floor(y), y), of_whole, of_fraction);
}

#endif
