/* Multiplies a few rows by a matrix that is read in place, because packing it would cost more than the product. */
#include "cpu/kernels/f32/internal.h"

enum {
    THIN_ROWS = 4,
    THIN_VECTORS = 4,
    /* The matrix is read at this many distant places at once, for half as much bandwidth again. Tuned on Zen 3. */
    STREAMS = 4,
    RUN_ROWS = 4, /* of each stream, summed in registers */
    PREFETCHED_ROWS = 4,
    LONG_ROW_FLOATS = 512, /* multiply_by_columns prefetches along rows of this length, and not across them */
    AHEAD_IN_ROW = 32,     /* times PREFETCHED_ROWS, in floats */
    LINE_FLOATS = HX_CACHE_LINE / sizeof(float)
};

/* The address is an integer because it may lie beyond the matrix. */
HX_INLINE void prefetch_ahead(const float *at, int64_t stride) {
    __builtin_prefetch((const void *)((uintptr_t)at + (uintptr_t)(PREFETCHED_ROWS * stride) * sizeof(float)));
}

HX_INLINE void prefetch_starts(hx_source_block matrix, int64_t rows, int64_t apart, int64_t columns) {
    for (int64_t i = 0; i < PREFETCHED_ROWS * STREAMS; i++) {
        int64_t row = i % STREAMS * apart + i / STREAMS;
        for (int64_t at = 0; row < rows && at < columns; at += LINE_FLOATS)
            __builtin_prefetch(matrix.data + row * matrix.stride + at);
    }
}

/* Computes `rows` rows of HX_LANES columns in each stream, two columns at a time. The streams start at `start`, and
 * lie `apart` columns apart. Each sum's lanes are added up at the end. */
HX_INLINE void dot_tile(const hx_thin_product *p, int64_t first, int rows, int64_t start, int64_t apart) {
    hx_floats lanes[STREAMS][THIN_ROWS][HX_LANES];
    const float *left = p->left.data + first * p->left.stride;
    for (int i = 0; i < HX_LANES; i += 2) {
        for (int64_t stream = 0, column = start; column < p->out.columns; stream++, column += apart) {
            const float *rights[2];
            hx_floats sums[THIN_ROWS][2] = {0};
            HX_UNROLL for (int k = 0; k < 2; k++) rights[k] =
                p->right.data + HX_MIN(column + i + k, p->out.columns - 1) * p->right.stride;
            int64_t at = 0;
            for (; at + LINE_FLOATS <= p->depth; at += LINE_FLOATS) {
                HX_UNROLL for (int k = 0; k < 2; k++) prefetch_ahead(rights[k] + at, p->right.stride);
                HX_UNROLL for (int v = 0; v < LINE_FLOATS; v += HX_LANES) {
                    hx_floats y[2] = {hx_load(rights[0] + at + v), hx_load(rights[1] + at + v)};
                    HX_UNROLL for (int r = 0; r < rows; r++) {
                        hx_floats x = hx_load(left + r * p->left.stride + at + v);
                        HX_HOLD_VECTOR(x);
                        HX_UNROLL for (int k = 0; k < 2; k++) sums[r][k] = hx_fma(x, y[k], sums[r][k]);
                    }
                }
            }
            for (; at < p->depth; at += HX_LANES) {
                hx_floats y[2] = {hx_load_up_to(rights[0] + at, p->depth - at),
                                  hx_load_up_to(rights[1] + at, p->depth - at)};
                HX_UNROLL for (int r = 0; r < rows; r++) {
                    hx_floats x = hx_load_up_to(left + r * p->left.stride + at, p->depth - at);
                    HX_UNROLL for (int k = 0; k < 2; k++) sums[r][k] = hx_fma(x, y[k], sums[r][k]);
                }
            }
            HX_UNROLL for (int r = 0; r < rows; r++) lanes[stream][r][i] = sums[r][0],
                                                     lanes[stream][r][i + 1] = sums[r][1];
        }
    }
    for (int64_t stream = 0, column = start; column < p->out.columns; stream++, column += apart) {
        for (int r = 0; r < rows; r++) {
            hx_floats sums[HX_LANES];
            HX_UNROLL for (int i = 0; i < HX_LANES; i++) sums[i] = lanes[stream][r][i];
            hx_transpose_lanes(sums);
            HX_UNROLL for (int half = HX_LANES / 2; half > 0; half /= 2) {
                HX_UNROLL for (int i = 0; i < half; i++) sums[i] += sums[i + half];
            }
            hx_store_up_to(p->out.data + (first + r) * p->out.stride + column, sums[0], p->out.columns - column);
        }
    }
}

/* Calls tile(p, row, rows, ...) over the product's rows, with `rows` a constant. */
#define FOR_EACH_ROW_TILE(tile, p, ...)                            \
    for (int64_t row = 0; row < (p)->out.rows; row += THIN_ROWS) { \
        switch ((p)->out.rows - row) {                             \
        case 1: tile(p, row, 1, __VA_ARGS__); break;               \
        case 2: tile(p, row, 2, __VA_ARGS__); break;               \
        case 3: tile(p, row, 3, __VA_ARGS__); break;               \
        default: tile(p, row, THIN_ROWS, __VA_ARGS__);             \
        }                                                          \
    }

void HX_ENTRY(multiply_by_rows)(const hx_thin_product *product) {
    const hx_thin_product p = *product;
    const int64_t apart = hx_ceil_div(p.out.columns, STREAMS * HX_LANES) * HX_LANES;
    prefetch_starts(p.right, p.out.columns, apart, p.depth);
    for (int64_t start = 0; start < apart; start += HX_LANES) FOR_EACH_ROW_TILE(dot_tile, &p, start, apart)
}

/* The rows of the matrix from `first` up to `end`, and those that lie a multiple of `apart` after them. */
typedef struct row_run {
    int64_t first, end, apart;
} row_run;

/* Adds one run's products to a tile of `out`. `left` is the number of columns from `column` on. */
HX_INLINE void mix_tile(const hx_thin_product *p, int64_t first, int rows, row_run run, int64_t column, int vectors,
                        int64_t left) {
    hx_floats sums[THIN_ROWS][THIN_VECTORS] = {0};
    const float *weights = p->left.data + first * p->left.stride, *right = p->right.data + column;
    const int64_t ahead = p->out.columns < LONG_ROW_FLOATS ? p->right.stride : AHEAD_IN_ROW;
    for (int64_t start = run.first; start < run.end; start++) {
        for (int64_t k = start; k < p->depth; k += run.apart) {
            hx_floats x[THIN_ROWS];
            HX_UNROLL for (int r = 0; r < rows; r++) x[r] = hx_splat(weights[r * p->left.stride + k]);
            HX_UNROLL for (int v = 0; v < vectors; v++) {
                const float *at = right + k * p->right.stride + v * HX_LANES;
                if (v * HX_LANES % LINE_FLOATS == 0) prefetch_ahead(at, ahead);
                hx_floats y = hx_load_up_to(at, left);
                HX_HOLD_VECTOR(y);
                HX_UNROLL for (int r = 0; r < rows; r++) sums[r][v] = hx_fma(x[r], y, sums[r][v]);
            }
        }
    }
    HX_UNROLL for (int r = 0; r < rows; r++) {
        float *out = p->out.data + (first + r) * p->out.stride + column;
        HX_UNROLL for (int v = 0; v < vectors; v++)
            hx_store_up_to(out + v * HX_LANES, hx_load_up_to(out + v * HX_LANES, left) + sums[r][v], left);
    }
}

HX_INLINE void mix_rows(const hx_thin_product *p, int64_t first, int rows, row_run run) {
    const int64_t columns = p->out.columns;
    const int vectors = rows * (THIN_VECTORS + 1) < HX_REGISTERS ? THIN_VECTORS : THIN_VECTORS / 2;
    int64_t column = 0;
    for (; column + vectors * HX_LANES <= columns; column += vectors * HX_LANES)
        mix_tile(p, first, rows, run, column, vectors, HX_LANES);
    for (; column < columns; column += HX_LANES) mix_tile(p, first, rows, run, column, 1, columns - column);
}

/* Each run is summed by itself, which also bounds the rounding error of a long sum. */
void HX_ENTRY(multiply_by_columns)(const hx_thin_product *product) {
    const hx_thin_product p = *product;
    const int64_t apart = hx_ceil_div(p.depth, STREAMS);
    if (p.out.columns < LONG_ROW_FLOATS) prefetch_starts(p.right, p.depth, apart, p.out.columns);
    HX_ENTRY(copy)(&p.out, &(hx_source_block){0});
    for (int64_t start = 0; start < apart; start += RUN_ROWS) {
        row_run run = {start, HX_MIN(start + RUN_ROWS, apart), apart};
        FOR_EACH_ROW_TILE(mix_rows, &p, run)
    }
}

int64_t HX_ENTRY(trim_below)(const float *row, int64_t count, float bound) {
    for (; count >= HX_LANES; count -= HX_LANES) {
        hx_floats x = hx_load(row + count - HX_LANES);
        if (hx_any(hx_less(hx_splat(bound), x)) || hx_any(hx_is_nan(x))) break;
    }
    while (count > 0 && row[count - 1] <= bound) count--;
    return count;
}
