/* Multiplies a tile by one step, which is 8 values of depth. The data layout differs among instruction sets.
 *
 * A packed step is two halves of `vectors` vectors each. Unless hx_order_step says otherwise, the first half holds
 * each column's quad for depths 0 to 3, and the second for depths 4 to 7. 4-bit weights keep the first half in low
 * nibbles.
 *
 *   HX_ARRANGED_SIZE, hx_arrange_step(to, stride, first, second)   repack one step of two rows, in sets that need it
 *   HX_ROW_STEP                    the bytes by which a row's pointer advances in a step
 *   hx_multiply_step(tile, rows, weights)
 *   hx_swap_tile_layout(tile)      converts sums between row order and the order that hx_multiply_step uses */
#ifndef HX_CPU_KERNELS_INT_TILE_H
#define HX_CPU_KERNELS_INT_TILE_H

#include "base/number.h"
#include "cpu/kernels/int/bytes.h"
#include "cpu/kernels/int/kernels.h"

/* These bits are inverted in each stored byte of two 4-bit weights. */
#ifndef HX_NIBBLE_FLIPS
#define HX_NIBBLE_FLIPS 0
#endif

/* Always a compile-time constant, so that the loops over a tile unroll. */
typedef struct hx_tile_shape {
    int rows, vectors;
    bool nibbles;
} hx_tile_shape;

typedef hx_ints hx_tile_sums[HX_INTEGER_TILE_ROWS][HX_PANEL_VECTORS];

HX_INLINE hx_u8s hx_step_weights(hx_tile_shape shape, const uint8_t *step, int half, int vector) {
    if (!shape.nibbles) return hx_load_bytes(step + (half * shape.vectors + vector) * HX_BYTES);
    hx_bits both = (hx_bits)(hx_load_bytes(step + vector * HX_BYTES) ^ HX_NIBBLE_FLIPS);
    return (hx_u8s)((half ? both : both << 4) & 0xf0f0f0f0U);
}

/* Starts the sums of the tile at row `first` of an 8-bit product. The matrix may end one row short of the tile. */
HX_INLINE void hx_start_tile(hx_tile_shape shape, const hx_integer_product *p, int64_t first, const hx_ints *start,
                             hx_tile_sums sums) {
    HX_UNROLL for (int r = 0; r < shape.rows; r++) {
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) sums[r][v] = start[v];
    }
    if (!p->row_offsets) return;
    HX_UNROLL for (int r = 0; r < shape.rows; r++) {
        int32_t offset = p->row_offsets[r == shape.rows - 1 ? HX_MIN(first + r, p->row_count - 1) : first + r];
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) sums[r][v] += offset;
    }
}

/* Stores the results of row `which`, of the rows that fill a vector of bytes. */
HX_INLINE void hx_store_tile_row(uint8_t *to, hx_u8s bytes, int which, int columns) {
#if HX_PANEL_VECTORS == 4
    (void)which;
    hx_store_bytes_up_to(to, bytes, columns);
#else
    if (columns == HX_PANEL_COLUMNS) {
        memcpy(to, (const uint8_t *)&bytes + which * HX_PANEL_COLUMNS, HX_PANEL_COLUMNS);
    } else if (columns == HX_LANES) {
        memcpy(to, (const uint8_t *)&bytes + which * HX_PANEL_COLUMNS, HX_LANES);
    } else {
        uint8_t part[HX_BYTES];
        hx_store_bytes(part, bytes);
        hx_copy_few(to, part + which * HX_PANEL_COLUMNS, columns);
    }
#endif
}

/* Requantizes and stores the sums. Four vectors narrow into one, so rows of two vectors go in pairs. */
HX_INLINE void hx_finish_tile(hx_tile_shape shape, const hx_integer_product *p, int64_t first, hx_tile_sums sums) {
    enum { TOGETHER = HX_PANEL_VECTORS > 2 ? 1 : 2 };
    hx_ints values[HX_INTEGER_TILE_ROWS * HX_PANEL_VECTORS];
    HX_UNROLL for (int r = 0; r < shape.rows; r++) {
        HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
            values[r * HX_PANEL_VECTORS + v] =
                v >= shape.vectors
                    ? (hx_ints){0}
                    : hx_requantize(sums[r][v], hx_load(p->scales + v * HX_LANES), hx_load(p->biases + v * HX_LANES));
        }
        if (r % TOGETHER < TOGETHER - 1) continue;
        hx_u8s bytes = hx_in_order(hx_narrow(values + r / TOGETHER * 4));
        uint8_t *to = p->out + (first + r) * p->out_stride;
        if (TOGETHER == 2) hx_store_tile_row(to - p->out_stride, bytes, 0, p->columns);
        if (r < shape.rows - 1 || first + r < p->row_count) hx_store_tile_row(to, bytes, TOGETHER - 1, p->columns);
    }
}

#if defined(__ARM_FEATURE_MATMUL_INT8)

/* smmla multiplies 2 rows by 2 columns, 8 deep. So the first half of a step holds the first two columns of each vector,
 * and the second half the last two. The sums of each pair of rows are split in the same way. */
HX_INLINE void hx_order_step(hx_u8s halves[2]) {
    uint32x4x2_t zipped = vzipq_u32((uint32x4_t)halves[0], (uint32x4_t)halves[1]);
    HX_UNROLL for (int half = 0; half < 2; half++) halves[half] = (hx_u8s)zipped.val[half];
}

HX_INLINE void hx_swap_tile_layout(hx_tile_shape shape, hx_tile_sums sums) {
    HX_UNROLL for (int r = 0; r < shape.rows; r += 2) {
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) {
            int64x2_t first = (int64x2_t)sums[r][v], second = (int64x2_t)sums[r + 1][v];
            sums[r][v] = (hx_ints)vzip1q_s64(first, second);
            sums[r + 1][v] = (hx_ints)vzip2q_s64(first, second);
        }
    }
}

HX_INLINE void hx_multiply_pair(hx_ints *first, hx_ints *second, int8x16_t pair, int8x16_t weights, int half) {
    hx_ints *sums = half ? second : first;
    *sums = (hx_ints)vmmlaq_s32((int32x4_t)*sums, pair, weights);
}

#else

HX_INLINE void hx_order_step(hx_u8s halves[2]) { (void)halves; }
HX_INLINE void hx_swap_tile_layout(hx_tile_shape shape, hx_tile_sums sums) { (void)shape, (void)sums; }

#if defined(__ARM_FEATURE_DOTPROD)
HX_INLINE void hx_multiply_pair(hx_ints *first, hx_ints *second, int8x16_t pair, int8x16_t weights, int half) {
    int32x4_t a = (int32x4_t)*first, b = (int32x4_t)*second;
    *first = (hx_ints)(half ? vdotq_laneq_s32(a, weights, pair, 1) : vdotq_laneq_s32(a, weights, pair, 0));
    *second = (hx_ints)(half ? vdotq_laneq_s32(b, weights, pair, 3) : vdotq_laneq_s32(b, weights, pair, 2));
    HX_PIN(*first);
    HX_PIN(*second);
}
#endif

#endif

#if defined(__ARM_FEATURE_DOTPROD)

/* Rows are arranged in pairs: one vector holds 8 bytes of each row, already made signed by hx_centre. */
#define HX_ARRANGED_SIZE 1
#define HX_ROW_STEP 16

HX_INLINE void hx_arrange_step(uint8_t *to, int64_t stride, const uint8_t *first, const uint8_t *second) {
    (void)stride;
    hx_store_bytes(to, hx_centre((hx_u8s)vcombine_u8(vld1_u8(first), vld1_u8(second))));
}

HX_INLINE void hx_multiply_step(hx_tile_shape shape, hx_tile_sums sums, const uint8_t *const *rows, int64_t offset,
                                const uint8_t *step) {
    HX_UNROLL for (int i = 0; i < 2 * shape.vectors; i++) {
#ifdef __clang__ /* it spills 4-bit weights unless a vector's two halves come together; GCC copies sums if they do */
        int half = i % 2, v = i / 2;
#else
        int half = i / shape.vectors, v = i % shape.vectors;
#endif
        int8x16_t weights = (int8x16_t)hx_step_weights(shape, step, half, v);
        HX_UNROLL for (int r = 0; r < shape.rows; r += 2) {
            hx_multiply_pair(&sums[r][v], &sums[r + 1][v], (int8x16_t)hx_load_bytes(rows[r] + offset), weights, half);
        }
    }
}

#elif defined(__AVX2__) && !defined(__AVXVNNI__) && !defined(__AVX512VNNI__)

/* Rows are widened to 16 bits in advance, with each quad in the order 0, 2, 1, 3 to match hx_signed_half. */
#define HX_ARRANGED_SIZE 2
#define HX_ROW_STEP 16

HX_INLINE void hx_arrange_step(uint8_t *to, int64_t stride, const uint8_t *first, const uint8_t *second) {
    const __m128i widen = _mm_setr_epi8(0, -1, 2, -1, 1, -1, 3, -1, 4, -1, 6, -1, 5, -1, 7, -1);
    _mm_storeu_si128((void *)to, _mm_shuffle_epi8(_mm_loadl_epi64((const void *)first), widen));
    _mm_storeu_si128((void *)(to + stride), _mm_shuffle_epi8(_mm_loadl_epi64((const void *)second), widen));
}

HX_INLINE void hx_multiply_step(hx_tile_shape shape, hx_tile_sums sums, const uint8_t *const *rows, int64_t offset,
                                const uint8_t *step) {
    HX_UNROLL for (int pair = 0; pair < 4; pair++) {
        __m256i weights[HX_PANEL_VECTORS];
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) {
            weights[v] = hx_signed_half(hx_step_weights(shape, step, pair / 2, v), pair % 2);
        }
        HX_UNROLL for (int r = 0; r < shape.rows; r++) {
            __m256i x = (__m256i)hx_splat_quad(rows[r] + offset + 4 * pair);
            HX_UNROLL for (int v = 0; v < shape.vectors; v++) {
                sums[r][v] += (hx_ints)_mm256_madd_epi16(x, weights[v]);
                /* Stops the compiler from computing all the products first, which would spill registers. */
                __asm__("" : "+x"(sums[r][v]) : : "memory");
            }
        }
    }
}

#else

#define HX_ARRANGED_SIZE 0
#define HX_ROW_STEP 8

HX_INLINE void hx_multiply_step(hx_tile_shape shape, hx_tile_sums sums, const uint8_t *const *rows, int64_t offset,
                                const uint8_t *step) {
    HX_UNROLL for (int half = 0; half < 2; half++) {
        hx_u8s weights[HX_PANEL_VECTORS];
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) {
            weights[v] = hx_step_weights(shape, step, half, v);
            HX_PIN(weights[v]);
        }
        HX_UNROLL for (int r = 0; r < shape.rows; r++) {
            hx_u8s x = hx_centre(hx_splat_quad(rows[r] + offset + 4 * half));
            HX_UNROLL for (int v = 0; v < shape.vectors; v++) sums[r][v] = hx_dot(sums[r][v], x, weights[v]);
        }
    }
}

#endif

#endif
