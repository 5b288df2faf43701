/* bytes.h for AVX2, with or without AVX-VNNI. */
#ifndef HX_CPU_KERNELS_INT_AVX2_H
#define HX_CPU_KERNELS_INT_AVX2_H

#define HX_PANEL_VECTORS 2
#define HX_DOT_OFFSET 0
#define HX_HAS_WINOGRAD

#ifdef __AVXVNNI__
HX_INLINE hx_ints hx_dot(hx_ints sums, hx_u8s x, hx_u8s weights) {
    HX_VNNI(vpdpbusd, sums, x, weights);
    return sums;
}

HX_INLINE hx_ints hx_dot_words(hx_ints sums, hx_u8s x, hx_u8s weights) {
    HX_VNNI(vpdpwssd, sums, x, weights);
    return sums;
}
#else
#define HX_HAS_LONE_ROW
#define HX_HAS_SMALL_ROWS
#define HX_NIBBLE_FLIPS 0x88 /* XORed into packed nibbles to make them unsigned, as lone_row.c needs */

/* The byte multiply, vpmaddubsw, saturates at 16 bits. So even and odd bytes are widened and multiplied separately. */
HX_INLINE __m256i hx_unsigned_half(hx_u8s v, bool odd) {
    return odd ? _mm256_srli_epi16((__m256i)v, 8) : _mm256_and_si256((__m256i)v, _mm256_set1_epi16(0xff));
}

HX_INLINE __m256i hx_signed_half(hx_u8s v, bool odd) {
    return _mm256_srai_epi16(odd ? (__m256i)v : _mm256_slli_epi16((__m256i)v, 8), 8);
}

HX_INLINE hx_ints hx_dot(hx_ints sums, hx_u8s x, hx_u8s weights) {
    HX_UNROLL for (int odd = 0; odd < 2; odd++) {
        sums += (hx_ints)_mm256_madd_epi16(hx_unsigned_half(x, odd), hx_signed_half(weights, odd));
    }
    return sums;
}

HX_INLINE hx_ints hx_dot_words(hx_ints sums, hx_u8s x, hx_u8s weights) {
    sums = (hx_ints)_mm256_add_epi32((__m256i)sums, _mm256_madd_epi16((__m256i)x, (__m256i)weights));
    __asm__ volatile("" : "+x"(sums)); /* or the compiler makes all the products first, and spills */
    return sums;
}
#endif

HX_INLINE hx_u8s hx_zip_bytes(hx_u8s a, hx_u8s b, bool high) {
    return (hx_u8s)(high ? _mm256_unpackhi_epi8((__m256i)a, (__m256i)b) : _mm256_unpacklo_epi8((__m256i)a, (__m256i)b));
}

HX_INLINE hx_u8s hx_zip_pairs(hx_u8s a, hx_u8s b, bool high) {
    return (hx_u8s)(high ? _mm256_unpackhi_epi16((__m256i)a, (__m256i)b)
                         : _mm256_unpacklo_epi16((__m256i)a, (__m256i)b));
}

HX_INLINE hx_u8s hx_narrow(const hx_ints four[4]) {
    return (hx_u8s)_mm256_packus_epi16(_mm256_packs_epi32((__m256i)four[0], (__m256i)four[1]),
                                       _mm256_packs_epi32((__m256i)four[2], (__m256i)four[3]));
}

HX_INLINE hx_u8s hx_in_order(hx_u8s v) {
    return (hx_u8s)_mm256_permutevar8x32_epi32((__m256i)v, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

HX_INLINE hx_u8s hx_for_splitting(hx_u8s v) {
    return (hx_u8s)_mm256_permutevar8x32_epi32((__m256i)v, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
}

HX_INLINE int32_t hx_sum_ints(hx_ints v) {
    __m128i four = _mm_add_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    __m128i two = _mm_hadd_epi32(four, four);
    return _mm_cvtsi128_si32(_mm_hadd_epi32(two, two));
}

HX_INLINE hx_ints hx_nearest(hx_floats v) { return (hx_ints)_mm256_cvtps_epi32(v); }
HX_INLINE hx_ints hx_widen_u8(const void *from) { return (hx_ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from)); }
HX_INLINE hx_ints hx_widen_u16(const void *from) { return (hx_ints)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)); }

HX_INLINE void hx_narrow_u16(void *to, hx_ints v) {
    _mm_storeu_si128(to, _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1)));
}

HX_INLINE hx_u8s hx_max_bytes(hx_u8s a, hx_u8s b) { return (hx_u8s)_mm256_max_epu8((__m256i)a, (__m256i)b); }

/* A shuffle searches 16 table entries, and gives 0 for a negative index. So if each 16 entries are XORed with the 16
 * before them, the XOR of all the searches is the entry wanted. The top bit chooses between two such halves. */
HX_INLINE __m256i hx_sixteen_entries(const uint8_t *from) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from));
}

#define HX_PREPARES_TABLES
HX_INLINE void hx_prepare_table(uint8_t *to, const uint8_t *table) {
    HX_UNROLL for (int first = 0; first < 256; first += 16) {
        __m128i entries = _mm_loadu_si128((const void *)(table + first));
        if (first % 128) entries ^= _mm_loadu_si128((const void *)(table + first - 16));
        _mm_storeu_si128((void *)(to + first), entries);
    }
}

HX_INLINE hx_u8s hx_look_up(hx_u8s v, const uint8_t *table) {
    __m256i low = _mm256_setzero_si256(), high = low;
    hx_u8s index = v & 127;
    HX_UNROLL for (int first = 0; first < 128; first += 16) {
        low ^= _mm256_shuffle_epi8(hx_sixteen_entries(table + first), (__m256i)index);
        high ^= _mm256_shuffle_epi8(hx_sixteen_entries(table + 128 + first), (__m256i)index);
        index -= 16;
        __asm__("" : "+x"(index), "+x"(low), "+x"(high)); /* keeps the compiler from making 8 constants, and spilling */
    }
    return (hx_u8s)_mm256_blendv_epi8(low, high, (__m256i)v);
}

#endif
