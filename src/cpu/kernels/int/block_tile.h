/* Multiplies a tile of rounded rows by one block of a panel. kernels.h gives both layouts. The block is taken in parts:
 * a part is one int32 lane of each row, and one vector of weights for each HX_LANES columns.
 *
 * Each kind of instruction set below defines:
 *   HX_KEEPS_NIBBLES                     1 if 4-bit weights are summed in 16 bits, and so multiply faster than bytes
 *   HX_WIDENS_BYTES                      1 if 8-bit weights are widened to 16 bits, and multiply rows of 16 bits
 *   hx_block_sums                        the sums of one row and one vector of columns
 *   hx_start_sums(nibbles, row)
 *   hx_add_part(nibbles, sums, weights, row, part)   for all the vectors of a panel
 *   hx_end_sums(nibbles, sums, multipliers)   as int32, and for nibbles multiplied by hx_block_multipliers' result */
#ifndef HX_CPU_KERNELS_INT_BLOCK_TILE_H
#define HX_CPU_KERNELS_INT_BLOCK_TILE_H

#include "cpu/kernels/int/tile.h"

/* One block of one row. The offsets start the sums, and cancel what was added to make the weights unsigned. */
typedef struct hx_rounded_block {
    float scale;
    int32_t nibble_offset, byte_offset;
    uint8_t values[]; /* HX_BLOCK signed numbers, of 8 or 16 bits */
} hx_rounded_block;

enum { HX_NIBBLE_BIAS = 8, HX_BYTE_BIAS = 128 - HX_DOT_OFFSET };

HX_INLINE hx_u8s hx_row_part(const hx_rounded_block *row, int part) { return hx_splat_quad(row->values + 4 * part); }

#if defined(__AVX2__) && !defined(__AVXVNNI__) && !defined(__AVX512VNNI__)

/* vpmaddubsw saturates at 16 bits. Each of its lanes sums 16 products of a nibble and a byte, which fit. */
#define HX_KEEPS_NIBBLES 1
#define HX_WIDENS_BYTES 1

typedef __m256i hx_block_sums;

/* Each 16-bit half of a lane takes half of the offset. */
HX_INLINE int32_t hx_nibble_offset(int32_t sum) { return (int32_t)((uint16_t)(-HX_NIBBLE_BIAS / 2 * sum) * 0x10001U); }

HX_INLINE hx_ints hx_block_multipliers(const uint8_t *from) {
    return (hx_ints)_mm256_shuffle_epi8(_mm256_broadcastq_epi64(_mm_loadl_epi64((const void *)from)),
                                        (__m256i)((hx_bits){0, 1, 2, 3, 4, 5, 6, 7} * 0x10001U | 0x80008000U));
}

HX_INLINE hx_block_sums hx_start_sums(bool nibbles, const hx_rounded_block *row) {
    return _mm256_set1_epi32(nibbles ? row->nibble_offset : 0);
}

/* Both multiplies come before both adds, which is 5% faster on Zen 3. The empty statements keep that order, and stop
 * the compiler from computing all of a block's products first, which would spill registers. */
HX_INLINE void hx_add_part(bool nibbles, hx_block_sums *sums, const hx_u8s *weights, const hx_rounded_block *row,
                           int part) {
    __m256i x = (__m256i)hx_row_part(row, part), products[HX_PANEL_VECTORS];
    HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) products[v] =
        nibbles ? _mm256_maddubs_epi16((__m256i)weights[v], x) : _mm256_madd_epi16((__m256i)weights[v], x);
    __asm__ volatile("" : "+x"(products[0]), "+x"(products[1]));
    HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) sums[v] =
        nibbles ? _mm256_add_epi16(sums[v], products[v]) : _mm256_add_epi32(sums[v], products[v]);
    __asm__ volatile("" : "+x"(sums[0]), "+x"(sums[1]));
}

HX_INLINE hx_ints hx_end_sums(bool nibbles, hx_block_sums sums, hx_ints multipliers) {
    return (hx_ints)(nibbles ? _mm256_madd_epi16(sums, (__m256i)multipliers) : sums);
}

#else

#define HX_WIDENS_BYTES 0

HX_INLINE int32_t hx_nibble_offset(int32_t sum) { return -HX_NIBBLE_BIAS * sum; }
HX_INLINE hx_ints hx_block_multipliers(const uint8_t *from) { return hx_widen_u8(from); }

HX_INLINE hx_ints hx_row_offset(bool nibbles, const hx_rounded_block *row) {
    return hx_splat_int(nibbles ? row->nibble_offset : HX_BYTE_BIAS ? row->byte_offset : 0);
}

#if defined(__aarch64__) && !defined(__ARM_FEATURE_DOTPROD)

/* smlal multiplies bytes into 16-bit lanes. Those are added up once a block for nibbles, and once a part for bytes. */
#define HX_KEEPS_NIBBLES 1
#define HX_PAIRS_OVERFLOW 1 /* if a row has the value -128 */

typedef struct hx_block_sums {
    hx_ints whole;
    int16x8_t low, high;
} hx_block_sums;

HX_INLINE hx_block_sums hx_start_sums(bool nibbles, const hx_rounded_block *row) {
    return (hx_block_sums){hx_row_offset(nibbles, row), vdupq_n_s16(0), vdupq_n_s16(0)};
}

HX_INLINE void hx_add_vector(bool nibbles, hx_block_sums *sums, hx_u8s weights, const hx_rounded_block *row, int part) {
    int8x16_t x = (int8x16_t)hx_row_part(row, part), w = (int8x16_t)weights;
    if (nibbles) {
        sums->low = vmlal_s8(sums->low, vget_low_s8(w), vget_low_s8(x));
        sums->high = vmlal_high_s8(sums->high, w, x);
    } else {
        /* A pair of products fits 16 bits, since a row's values are never -128. */
        int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x));
        sums->whole = (hx_ints)vpadalq_s16((int32x4_t)sums->whole, pairs);
    }
}

HX_INLINE hx_ints hx_end_sums(bool nibbles, hx_block_sums sums, hx_ints multipliers) {
    if (!nibbles) return sums.whole;
    return (hx_ints)vpadalq_s16((int32x4_t)sums.whole, vpaddq_s16(sums.low, sums.high)) * multipliers;
}

#else

#define HX_KEEPS_NIBBLES 0

typedef hx_ints hx_block_sums;

HX_INLINE hx_block_sums hx_start_sums(bool nibbles, const hx_rounded_block *row) { return hx_row_offset(nibbles, row); }

HX_INLINE void hx_add_vector(bool nibbles, hx_block_sums *sums, hx_u8s weights, const hx_rounded_block *row, int part) {
    (void)nibbles;
#ifdef __ARM_FEATURE_DOTPROD
    int8x16_t x = (int8x16_t)hx_load_bytes(row->values + part / 4 * HX_BYTES), w = (int8x16_t)weights;
    switch (part % 4) {
    case 0: *sums = (hx_ints)vdotq_laneq_s32((int32x4_t)*sums, w, x, 0); break;
    case 1: *sums = (hx_ints)vdotq_laneq_s32((int32x4_t)*sums, w, x, 1); break;
    case 2: *sums = (hx_ints)vdotq_laneq_s32((int32x4_t)*sums, w, x, 2); break;
    default: *sums = (hx_ints)vdotq_laneq_s32((int32x4_t)*sums, w, x, 3); break;
    }
#else
    *sums = hx_dot(*sums, weights, hx_row_part(row, part));
#endif
}

HX_INLINE hx_ints hx_end_sums(bool nibbles, hx_block_sums sums, hx_ints multipliers) {
    return nibbles ? sums * multipliers : sums;
}

#endif

HX_INLINE void hx_add_part(bool nibbles, hx_block_sums *sums, const hx_u8s *weights, const hx_rounded_block *row,
                           int part) {
    HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) hx_add_vector(nibbles, &sums[v], weights[v], row, part);
}

#endif

#endif
