/* vector.h for AVX-512 F, BW, DQ and VL. */
#ifndef HX_CPU_KERNELS_VECTOR_AVX512_H
#define HX_CPU_KERNELS_VECTOR_AVX512_H

#include <immintrin.h>

#define HX_LANES 16
#define HX_REGISTERS 32

typedef float hx_floats __attribute__((vector_size(64)));
typedef __mmask16 hx_mask;

HX_INLINE hx_mask hx_first_lanes(int count) { return (hx_mask)((1U << count) - 1); }

HX_INLINE hx_floats hx_splat(float x) { return _mm512_set1_ps(x); }
HX_INLINE hx_floats hx_load_part(const float *from, int count) {
    return _mm512_maskz_loadu_ps(hx_first_lanes(count), from);
}
HX_INLINE void hx_store_part(float *to, hx_floats v, int count) { _mm512_mask_storeu_ps(to, hx_first_lanes(count), v); }

HX_INLINE hx_floats hx_fma(hx_floats a, hx_floats b, hx_floats c) { return _mm512_fmadd_ps(a, b, c); }
HX_INLINE hx_floats hx_at_least(hx_floats v, hx_floats bound) { return _mm512_max_ps(bound, v); }
HX_INLINE hx_floats hx_at_most(hx_floats v, hx_floats bound) { return _mm512_min_ps(bound, v); }

HX_INLINE hx_mask hx_less(hx_floats a, hx_floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
HX_INLINE hx_mask hx_equal(hx_floats a, hx_floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
HX_INLINE hx_mask hx_is_nan(hx_floats v) { return _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q); }
HX_INLINE hx_floats hx_select(hx_mask mask, hx_floats if_set, hx_floats if_clear) {
    return _mm512_mask_blend_ps(mask, if_clear, if_set);
}
HX_INLINE bool hx_any(hx_mask mask) { return mask != 0; }

HX_INLINE hx_floats hx_round(hx_floats v) { return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEAREST_INT); }
HX_INLINE hx_floats hx_floor(hx_floats v) { return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEG_INF); }
HX_INLINE hx_floats hx_sqrt(hx_floats v) { return _mm512_sqrt_ps(v); }

HX_INLINE float hx_sum_lanes(hx_floats v) { return _mm512_reduce_add_ps(v); }
HX_INLINE float hx_max_lanes(hx_floats v) { return _mm512_reduce_max_ps(v); }

HX_INLINE hx_floats hx_load_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}
HX_INLINE void hx_store_f16(uint16_t *to, hx_floats v) {
    __m256 halves[2];
    memcpy(halves, &v, sizeof v);
    HX_UNROLL for (int i = 0; i < 2; i++)
        _mm_storeu_si128((void *)(to + 8 * i), _mm256_cvtps_ph(halves[i], _MM_FROUND_TO_NEAREST_INT));
}

HX_INLINE void hx_transpose_lanes(hx_floats rows[HX_LANES]) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    HX_UNROLL for (int round = 0; round < 4; round++) {
        hx_floats zipped[HX_LANES];
        HX_UNROLL for (int i = 0; i < HX_LANES; i++) {
            zipped[i] = _mm512_permutex2var_ps(rows[i / 2], i % 2 ? high : low, rows[i / 2 + 8]);
        }
        HX_UNROLL for (int i = 0; i < HX_LANES; i++) rows[i] = zipped[i];
    }
}

#endif
