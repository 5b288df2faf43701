/* The AVX-512 intrinsics that the kernels use and SIMDe 0.7 lacks. A masked load or store touches only the lanes in its
 * mask, so AddressSanitizer sees the same accesses as the processor would make. */
#ifndef HX_TESTS_AVX512_MODEL_MISSING_H
#define HX_TESTS_AVX512_MODEL_MISSING_H

#define MODEL_VECTOR(element, lanes) element __attribute__((vector_size(sizeof(element) * (lanes))))
/* Converts each of the 16 lanes, as a cast in C would. */
#define MODEL_CONVERT(v, from, to) __builtin_convertvector((MODEL_VECTOR(from, 16))(v), MODEL_VECTOR(to, 16))

MODEL void model_copy_lanes(void *to, const void *from, uint64_t mask, size_t size) {
    for (size_t i = 0; i < 64; i++)
        if (mask >> i & 1) memcpy((char *)to + i * size, (const char *)from + i * size, size);
}

#define MODEL_LOAD(type, mask, from, size)            \
    __extension__({                                   \
        type loaded_ = {0};                           \
        model_copy_lanes(&loaded_, from, mask, size); \
        loaded_;                                      \
    })
#define MODEL_STORE(type, to, mask, v, size) model_copy_lanes(to, (type[]){v}, mask, size)

#define _mm512_maskz_loadu_ps(mask, from) MODEL_LOAD(__m512, (__mmask16)(mask), from, 4)
#define _mm512_maskz_loadu_epi8(mask, from) MODEL_LOAD(__m512i, (__mmask64)(mask), from, 1)
#define _mm256_maskz_loadu_epi8(mask, from) MODEL_LOAD(__m256i, (__mmask32)(mask), from, 1)
#define _mm_maskz_loadu_epi8(mask, from) MODEL_LOAD(__m128i, (__mmask16)(mask), from, 1)
#define _mm512_mask_storeu_ps(to, mask, v) MODEL_STORE(__m512, to, (__mmask16)(mask), v, 4)
#define _mm512_mask_storeu_epi8(to, mask, v) MODEL_STORE(__m512i, to, (__mmask64)(mask), v, 1)
#define _mm256_mask_storeu_epi8(to, mask, v) MODEL_STORE(__m256i, to, (__mmask32)(mask), v, 1)
#define _mm_mask_storeu_epi8(to, mask, v) MODEL_STORE(__m128i, to, (__mmask16)(mask), v, 1)

#define _mm512_cvtepu8_epi32(v) ((__m512i)MODEL_CONVERT(v, uint8_t, int32_t))
#define _mm512_cvtepu16_epi32(v) ((__m512i)MODEL_CONVERT(v, uint16_t, int32_t))
#define _mm512_cvtusepi32_epi16(v) \
    ((__m256i)MODEL_CONVERT(_mm512_min_epu32(v, _mm512_set1_epi32(UINT16_MAX)), uint32_t, uint16_t))
#define _mm512_zextsi256_si512(v) _mm512_inserti64x4(_mm512_setzero_si512(), v, 0)
#define _mm512_zextsi128_si512(v) _mm512_inserti32x4(_mm512_setzero_si512(), v, 0)

/* These run AVX2's instruction on each half, and so treat NaN and overflow as the processor does. */
typedef union model_halves {
    __m512 floats;
    __m512i ints;
    __m256 float_halves[2];
    __m256i int_halves[2];
    __m128i int_quarters[4];
} model_halves;

MODEL __m512i model_cvtps_epi32(__m512 v) {
    model_halves x = {v};
    for (int i = 0; i < 2; i++) x.int_halves[i] = _mm256_cvtps_epi32(x.float_halves[i]);
    return x.ints;
}
#define _mm512_cvtps_epi32 model_cvtps_epi32

MODEL __m512 model_cvtph_ps(__m256i v) {
    model_halves x = {.int_halves = {v}}, y;
    for (int i = 0; i < 2; i++) y.float_halves[i] = _mm256_cvtph_ps(x.int_quarters[i]);
    return y.floats;
}
#define _mm512_cvtph_ps model_cvtph_ps

/* Only with every lane in the mask, and rounding to the nearest. */
MODEL __m256i model_maskz_cvtps_ph(__mmask16 mask, __m512 v, int rounding) {
    if (mask != 0xffff || rounding != _MM_FROUND_TO_NEAREST_INT) abort();
    model_halves x = {v}, y;
    for (int i = 0; i < 2; i++) y.int_quarters[i] = _mm256_cvtps_ph(x.float_halves[i], _MM_FROUND_TO_NEAREST_INT);
    return y.int_halves[0];
}
#undef _mm512_maskz_cvtps_ph
#define _mm512_maskz_cvtps_ph model_maskz_cvtps_ph

/* SIMDe has this one, but computes the power of two by itself, which overflows before the product does. */
MODEL __m512 model_scalef_ps(__m512 v, __m512 exponents) {
    for (int i = 0; i < 16; i++) {
        v[i] = isfinite(exponents[i]) ? scalbnf(v[i], (int)fminf(fmaxf(floorf(exponents[i]), -300), 300))
                                      : v[i] * exp2f(exponents[i]);
    }
    return v;
}
#undef _mm512_scalef_ps
#define _mm512_scalef_ps model_scalef_ps

/* Folds the upper half of the lanes into the lower, until one lane is left. */
#define MODEL_REDUCE(element, vector, formula)                                  \
    __extension__({                                                             \
        MODEL_VECTOR(element, 16) lanes_ = (MODEL_VECTOR(element, 16))(vector); \
        for (int half_ = 8; half_; half_ /= 2) {                                \
            for (int i_ = 0; i_ < half_; i_++) {                                \
                element a_ = lanes_[i_ + half_], b_ = lanes_[i_];               \
                lanes_[i_] = (formula);                                         \
            }                                                                   \
        }                                                                       \
        lanes_[0];                                                              \
    })
#define _mm512_reduce_add_ps(v) MODEL_REDUCE(float, v, a_ + b_)
#define _mm512_reduce_max_ps(v) MODEL_REDUCE(float, v, a_ > b_ ? a_ : b_)
#define _mm512_reduce_add_epi32(v) ((int32_t)MODEL_REDUCE(uint32_t, v, a_ + b_))

#endif
