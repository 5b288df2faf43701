/* vector.h for AVX2 with FMA and F16C. */
#ifndef HX_CPU_KERNELS_VECTOR_AVX2_H
#define HX_CPU_KERNELS_VECTOR_AVX2_H

#include <immintrin.h>

#define HX_LANES 8
#define HX_REGISTERS 16

typedef float hx_floats __attribute__((vector_size(32)));
typedef hx_floats hx_mask;

HX_INLINE __m256i hx_first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

HX_INLINE hx_floats hx_splat(float x) { return _mm256_set1_ps(x); }
HX_INLINE hx_floats hx_load_part(const float *from, int count) {
    return _mm256_maskload_ps(from, hx_first_lanes(count));
}

/* A masked store is microcoded on Zen 1 to 3, so this stores 4, 2 and 1 floats instead. */
HX_INLINE void hx_store_part(float *to, hx_floats v, int count) {
    __m128 rest = _mm256_castps256_ps128(v);
    if (count >= 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(v, 1);
        if (count == HX_LANES) _mm_storeu_ps(to + 4, rest);
        to += 4;
    }
    if (count & 2) {
        memcpy(to, &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
        to += 2;
    }
    if (count & 1) *to = rest[0];
}

HX_INLINE hx_floats hx_fma(hx_floats a, hx_floats b, hx_floats c) { return _mm256_fmadd_ps(a, b, c); }
HX_INLINE hx_floats hx_at_least(hx_floats v, hx_floats bound) { return _mm256_max_ps(bound, v); }
HX_INLINE hx_floats hx_at_most(hx_floats v, hx_floats bound) { return _mm256_min_ps(bound, v); }

HX_INLINE hx_mask hx_less(hx_floats a, hx_floats b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
HX_INLINE hx_mask hx_equal(hx_floats a, hx_floats b) { return _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
HX_INLINE hx_mask hx_is_nan(hx_floats v) { return _mm256_cmp_ps(v, v, _CMP_UNORD_Q); }
HX_INLINE hx_floats hx_select(hx_mask mask, hx_floats if_set, hx_floats if_clear) {
    return _mm256_blendv_ps(if_clear, if_set, mask);
}
HX_INLINE bool hx_any(hx_mask mask) { return _mm256_movemask_ps(mask) != 0; }

HX_INLINE hx_floats hx_round(hx_floats v) { return _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT); }
HX_INLINE hx_floats hx_floor(hx_floats v) { return _mm256_round_ps(v, _MM_FROUND_TO_NEG_INF); }
HX_INLINE hx_floats hx_sqrt(hx_floats v) { return _mm256_sqrt_ps(v); }

HX_INLINE float hx_sum_lanes(hx_floats v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

HX_INLINE float hx_max_lanes(hx_floats v) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return two[0] > two[1] ? two[0] : two[1];
}

HX_INLINE hx_floats hx_load_f16(const uint16_t *from) { return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from)); }
HX_INLINE void hx_store_f16(uint16_t *to, hx_floats v) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

HX_INLINE void hx_transpose_lanes(hx_floats rows[HX_LANES]) {
    hx_floats pairs[HX_LANES], quads[HX_LANES];
    HX_UNROLL for (int i = 0; i < HX_LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    HX_UNROLL for (int i = 0; i < HX_LANES; i += 2) {
        int first = i / 4 * 4 + i % 4 / 2;
        quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    HX_UNROLL for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

#endif
