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

/* For x from -200 to 200. Relative error 2e-7. */
HX_INLINE hx_floats hx_exp2_in_range(hx_floats x) {
    hx_floats whole = hx_round(x);
    return hx_scale_by_power(hx_exp2_of_fraction(x - whole), whole);
}

/* e^x for x of at most 0, or NaN, as a softmax needs. Results under 2^-126 may be 0. */
HX_INLINE hx_floats hx_exp_of_negative(hx_floats x) {
    const float rounder = 0x1.8p23F + 127; /* adding it leaves a float's biased exponent in the low bits */
    x = hx_at_least(x * HX_LOG2_E, hx_splat(-127));
    hx_floats rounded = x + rounder;
    return hx_exp2_of_fraction(x - (rounded - rounder)) * (hx_floats)((hx_bits)rounded << 23);
}

HX_INLINE hx_floats hx_exp2(hx_floats x) { return hx_exp2_in_range(hx_limit(x, hx_splat(-200), hx_splat(200))); }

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

/* Relative error 2e-7. */
HX_INLINE hx_floats hx_ln(hx_floats x) {
    const uint32_t root_half = 0x3f3504f3; /* sqrt(0.5): the mantissa is reduced to between this and sqrt(2) */
    hx_mask is_tiny = hx_less(x, hx_splat(0x1p-126F));
    hx_bits bits = (hx_bits)hx_select(is_tiny, x * 0x1p23F, x) - root_half;
    hx_floats power = __builtin_convertvector((hx_ints)bits >> 23, hx_floats);
    power = hx_select(is_tiny, power - 23, power);
    hx_floats rest = (hx_floats)((bits & 0x7fffffU) + root_half) - 1;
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
HX_INLINE hx_floats hx_gated(hx_floats x, hx_floats gate) { return x / (hx_exp2(gate * -HX_LOG2_E) + 1); }

/* Relative error 3e-7. */
HX_INLINE hx_floats hx_tanh(hx_floats x) {
    hx_floats size = hx_abs(x), square = x * x;
    hx_floats series = HX_POLYNOMIAL(square, 0.0164375742F, -0.0526718101F, 0.13320725F, -0.333329466F);
    hx_floats far = 1 - 2 / (hx_exp2(size * (2 * HX_LOG2_E)) + 1);
    return hx_select(hx_less(size, hx_splat(0.55F)), hx_fma(x * square, series, x), hx_flip_sign(far, (hx_bits)x));
}

/* The chance that a standard normal variable exceeds x, for x >= 0. Absolute error 3e-7, and exactly 0 from 16 on. */
HX_INLINE hx_floats hx_normal_tail(hx_floats x) {
    return hx_exp2_in_range(HX_POLYNOMIAL(hx_at_most(x, hx_splat(16)), 2.38629159e-05F, -0.000689349485F,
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

#endif
