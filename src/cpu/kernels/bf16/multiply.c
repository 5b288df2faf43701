#include "base/number.h"
#include "cpu/kernels/bf16/kernels.h"
#include "cpu/kernels/vector/vector.h"

enum { VECTORS = 4, COLUMNS = VECTORS * HX_LANES, SHORT_TILE_ROWS = 2, STREAM_DISTANCE = 2048 };

typedef uint16_t halves __attribute__((vector_size(2 * HX_LANES)));
typedef hx_floats tile_sums[HX_BFLOAT16_TILE_ROWS][VECTORS];

#if defined(__aarch64__)
enum { GROUP = 4 };

/* BFMMLA multiplies two rows by two columns. So sums[r][v] holds the first two of a vector's columns for the rows r and
 * r + 1, and sums[r + 1][v] the last two. */
HX_INLINE void add_group(tile_sums sums, int height, const uint16_t *const *rows, int64_t at, const uint16_t *weights) {
    bfloat16x8_t pairs[HX_BFLOAT16_TILE_ROWS / 2];
    HX_UNROLL for (int r = 0; r < height; r += 2) {
        pairs[r / 2] = vreinterpretq_bf16_u16(vcombine_u16(vld1_u16(rows[r] + at), vld1_u16(rows[r + 1] + at)));
    }
    HX_UNROLL for (int i = 0; i < 2 * VECTORS; i++) {
        bfloat16x8_t columns = vreinterpretq_bf16_u16(vld1q_u16(weights + 2 * GROUP * i));
        HX_UNROLL for (int r = 0; r < height; r += 2) {
            sums[r + i % 2][i / 2] = vbfmmlaq_f32(sums[r + i % 2][i / 2], pairs[r / 2], columns);
        }
    }
}

HX_INLINE hx_floats sums_of(tile_sums sums, int row, int vector) {
    float64x2_t first = (float64x2_t)sums[row & ~1][vector], second = (float64x2_t)sums[row | 1][vector];
    return (hx_floats)(row % 2 ? vzip2q_f64(first, second) : vzip1q_f64(first, second));
}
#else
enum { GROUP = 2 };

HX_INLINE void add_group(tile_sums sums, int height, const uint16_t *const *rows, int64_t at, const uint16_t *weights) {
    __m512i columns[VECTORS];
    HX_UNROLL for (int v = 0; v < VECTORS; v++) {
        columns[v] = _mm512_loadu_si512(weights + v * GROUP * HX_LANES);
        HX_HOLD_VECTOR(columns[v]);
    }
    HX_UNROLL for (int r = 0; r < height; r++) {
        int32_t pair;
        memcpy(&pair, rows[r] + at, sizeof pair);
        HX_UNROLL for (int v = 0; v < VECTORS; v++) {
            sums[r][v] = _mm512_dpbf16_ps(sums[r][v], (__m512bh)_mm512_set1_epi32(pair), (__m512bh)columns[v]);
        }
    }
}

HX_INLINE hx_floats sums_of(tile_sums sums, int row, int vector) { return sums[row][vector]; }
#endif

static void store_row(const hx_bfloat16_product *p, int64_t row, const hx_floats *sums) {
    for (int64_t column = 0; column < p->columns; column += HX_LANES, sums++) {
        int64_t left = p->columns - column;
        hx_store_up_to(p->out + row * p->out_stride + column,
                       p->bias ? *sums + hx_load_up_to(p->bias + column, left) : *sums, left);
    }
}

/* Past the end of the matrix, the tile repeats the last row. */
HX_INLINE void multiply_tile(const hx_bfloat16_product *p, int64_t first, int height) {
    const uint16_t *rows[HX_BFLOAT16_TILE_ROWS], *weights = p->panel;
    tile_sums sums, results;
    HX_UNROLL for (int r = 0; r < height; r++) {
        rows[r] = p->rows + HX_MIN(first + r, p->row_count - 1) * p->depth;
        HX_UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = hx_zeros();
    }
    int64_t at = 0;
    do {
        HX_UNROLL for (int byte = 0; byte < 2 * GROUP * COLUMNS; byte += HX_CACHE_LINE) {
            if (height == SHORT_TILE_ROWS) hx_prefetch((uintptr_t)weights + STREAM_DISTANCE + byte);
        }
        add_group(sums, height, rows, at, weights);
        weights += GROUP * COLUMNS;
    } while ((at += GROUP) < p->depth);
    HX_UNROLL for (int r = 0; r < height; r++) {
        HX_UNROLL for (int v = 0; v < VECTORS; v++) results[r][v] = sums_of(sums, r, v);
    }
    for (int r = 0; r < height && first + r < p->row_count; r++) store_row(p, first + r, results[r]);
}

static void multiply(const hx_bfloat16_product *product) {
    int64_t row = 0;
    for (; product->row_count - row > SHORT_TILE_ROWS; row += HX_BFLOAT16_TILE_ROWS)
        multiply_tile(product, row, HX_BFLOAT16_TILE_ROWS);
    if (row < product->row_count) multiply_tile(product, row, SHORT_TILE_ROWS);
}

static void round_row(uint16_t *to, const float *from, int64_t count) {
    for (int64_t i = 0, padded = (int64_t)hx_round_up((size_t)count, HX_BFLOAT16_PADDING); i < padded; i += HX_LANES) {
        hx_floats x = i < count ? hx_load_up_to(from + i, count - i) : hx_zeros();
        hx_bits bits = (hx_bits)hx_select(hx_is_nan(x), hx_splat(__builtin_nanf("")), x);
        halves rounded = __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, halves);
        memcpy(to + i, &rounded, sizeof rounded);
    }
}

const hx_bfloat16_kernels HX_FOR_ISA(hx_bfloat16_kernels) = {COLUMNS, GROUP, round_row, multiply};
