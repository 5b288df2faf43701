/* bytes.h for AVX-512 with VNNI and VBMI. */
#ifndef HX_CPU_KERNELS_INT_AVX512_H
#define HX_CPU_KERNELS_INT_AVX512_H

#define HX_PANEL_VECTORS 4
#define HX_DOT_OFFSET 0
#define HX_HAS_BYTE_MASKS
#define HX_HAS_WINOGRAD

/* Uses the narrowest register that fits: on Zen 5, even masked-off bytes cause cache-line splits and block loads. */
HX_INLINE hx_u8s hx_load_bytes_up_to(const void *from, int64_t left) {
    if (left >= HX_BYTES) return (hx_u8s)_mm512_loadu_si512(from);
    uint64_t mask = ((uint64_t)1 << left) - 1;
    if (left > 32) return (hx_u8s)_mm512_maskz_loadu_epi8(mask, from);
    if (left > 16) return (hx_u8s)_mm512_zextsi256_si512(_mm256_maskz_loadu_epi8((__mmask32)mask, from));
    return (hx_u8s)_mm512_zextsi128_si512(_mm_maskz_loadu_epi8((__mmask16)mask, from));
}

HX_INLINE void hx_store_bytes_up_to(void *to, hx_u8s v, int64_t left) {
    uint64_t mask = ((uint64_t)1 << (left & (HX_BYTES - 1))) - 1;
    if (left >= HX_BYTES)
        _mm512_storeu_si512(to, (__m512i)v);
    else if (left > 32)
        _mm512_mask_storeu_epi8(to, mask, (__m512i)v);
    else if (left > 16)
        _mm256_mask_storeu_epi8(to, (__mmask32)mask, _mm512_castsi512_si256((__m512i)v));
    else
        _mm_mask_storeu_epi8(to, (__mmask16)mask, _mm512_castsi512_si128((__m512i)v));
}

HX_INLINE hx_ints hx_dot(hx_ints sums, hx_u8s x, hx_u8s weights) {
    HX_VNNI(vpdpbusd, sums, x, weights);
    return sums;
}

HX_INLINE hx_ints hx_dot_words(hx_ints sums, hx_u8s x, hx_u8s weights) {
    HX_VNNI(vpdpwssd, sums, x, weights);
    return sums;
}

HX_INLINE hx_u8s hx_zip_bytes(hx_u8s a, hx_u8s b, bool high) {
    return (hx_u8s)(high ? _mm512_unpackhi_epi8((__m512i)a, (__m512i)b) : _mm512_unpacklo_epi8((__m512i)a, (__m512i)b));
}

HX_INLINE hx_u8s hx_zip_pairs(hx_u8s a, hx_u8s b, bool high) {
    return (hx_u8s)(high ? _mm512_unpackhi_epi16((__m512i)a, (__m512i)b)
                         : _mm512_unpacklo_epi16((__m512i)a, (__m512i)b));
}

HX_INLINE hx_u8s hx_narrow(const hx_ints four[4]) {
    return (hx_u8s)_mm512_packus_epi16(_mm512_packs_epi32((__m512i)four[0], (__m512i)four[1]),
                                       _mm512_packs_epi32((__m512i)four[2], (__m512i)four[3]));
}

HX_INLINE hx_u8s hx_in_order(hx_u8s v) {
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return (hx_u8s)_mm512_permutexvar_epi32(order, (__m512i)v);
}

HX_INLINE hx_u8s hx_for_splitting(hx_u8s v) { return hx_in_order(v); }
HX_INLINE int32_t hx_sum_ints(hx_ints v) { return _mm512_reduce_add_epi32((__m512i)v); }
HX_INLINE hx_ints hx_nearest(hx_floats v) { return (hx_ints)_mm512_cvtps_epi32(v); }
HX_INLINE hx_ints hx_widen_u8(const void *from) { return (hx_ints)_mm512_cvtepu8_epi32(_mm_loadu_si128(from)); }
HX_INLINE hx_ints hx_widen_u16(const void *from) { return (hx_ints)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)); }

HX_INLINE void hx_narrow_u16(void *to, hx_ints v) {
    _mm256_storeu_si256(to, _mm512_cvtusepi32_epi16(_mm512_max_epi32((__m512i)v, _mm512_setzero_si512())));
}

HX_INLINE hx_u8s hx_max_bytes(hx_u8s a, hx_u8s b) { return (hx_u8s)_mm512_max_epu8((__m512i)a, (__m512i)b); }

HX_INLINE hx_u8s hx_look_up(hx_u8s v, const uint8_t *table) {
    __m512i low = _mm512_permutex2var_epi8(_mm512_loadu_si512(table), (__m512i)v, _mm512_loadu_si512(table + 64));
    __m512i high =
        _mm512_permutex2var_epi8(_mm512_loadu_si512(table + 128), (__m512i)v, _mm512_loadu_si512(table + 192));
    return (hx_u8s)_mm512_mask_blend_epi8(_mm512_movepi8_mask((__m512i)v), low, high);
}

#endif
