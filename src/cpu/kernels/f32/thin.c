/* Multiplies a few rows by a matrix that is read in place, because packing it would cost more than the product. */
#include "cpu/kernels/f32/internal.h"

#define THIN_ROWS 3
#define THIN_VECTORS 4
/* How many matrix rows ahead to prefetch. The reads are too irregular for the hardware prefetcher. */
#define PREFETCHED_ROWS 16

HX_INLINE void prefetch_rows(const hx_source_block *matrix, int64_t first, int64_t end, int64_t columns) {
    for (int64_t row = first; row < end; row++) {
        for (int64_t at = 0; at < columns; at += HX_CACHE_LINE / sizeof(float))
            __builtin_prefetch(matrix->data + row * matrix->stride + at);
    }
}

/* Lane i is the dot product of `left` with rights[i]. */
HX_INLINE hx_floats dot_products(const float *left, const float *const *rights, int64_t depth) {
    hx_floats sums[HX_LANES];
    HX_UNROLL for (int i = 0; i < HX_LANES; i++) sums[i] = hx_zeros();
    int64_t at = 0;
    for (; at + HX_LANES <= depth; at += HX_LANES) {
        hx_floats x = hx_load(left + at);
        HX_UNROLL for (int i = 0; i < HX_LANES; i++) sums[i] = hx_fma(x, hx_load(rights[i] + at), sums[i]);
    }
    if (at < depth) {
        hx_floats x = hx_load_part(left + at, (int)(depth - at));
        HX_UNROLL for (int i = 0; i < HX_LANES; i++) {
            sums[i] = hx_fma(x, hx_load_part(rights[i] + at, (int)(depth - at)), sums[i]);
        }
    }
    hx_transpose_lanes(sums);
    HX_UNROLL for (int half = HX_LANES / 2; half > 0; half /= 2) {
        HX_UNROLL for (int i = 0; i < half; i++) sums[i] += sums[i + half];
    }
    return sums[0];
}

void HX_ENTRY(multiply_by_rows)(const hx_thin_product *product) {
    const hx_thin_product p = *product;
    for (int64_t column = 0; column < p.out.columns; column += HX_LANES) {
        const float *rights[HX_LANES];
        HX_UNROLL for (int i = 0; i < HX_LANES; i++) {
            rights[i] = p.right.data + HX_MIN(column + i, p.out.columns - 1) * p.right.stride;
        }
        int64_t ahead = column + PREFETCHED_ROWS;
        prefetch_rows(&p.right, column ? ahead : 0, HX_MIN(ahead + HX_LANES, p.out.columns), p.depth);
        for (int64_t row = 0; row < p.out.rows; row++) {
            hx_store_up_to(p.out.data + row * p.out.stride + column,
                           dot_products(p.left.data + row * p.left.stride, rights, p.depth), p.out.columns - column);
        }
    }
}

/* Computes one tile. `left` is the number of columns from `column` on. With `adds`, the sums are added to `out`. A tile
 * that extends past the last row recomputes that row, and does not store it. */
HX_INLINE void mix_tile(const hx_thin_product *p, int64_t first, int64_t column, int vectors, int64_t left, bool adds) {
    hx_floats sums[THIN_ROWS][THIN_VECTORS];
    const float *weights[THIN_ROWS];
    HX_UNROLL for (int r = 0; r < THIN_ROWS; r++) {
        weights[r] = p->left.data + HX_MIN(first + r, p->out.rows - 1) * p->left.stride;
        HX_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = hx_zeros();
    }
    for (int64_t k = 0; k < p->depth; k++) {
        int64_t ahead = k + PREFETCHED_ROWS;
        if (first == 0 && column == 0)
            prefetch_rows(&p->right, k ? ahead : 0, HX_MIN(ahead + 1, p->depth), p->out.columns);
        HX_UNROLL for (int v = 0; v < vectors; v++) {
            hx_floats x = hx_load_up_to(p->right.data + k * p->right.stride + column + v * HX_LANES, left);
            HX_UNROLL for (int r = 0; r < THIN_ROWS; r++) sums[r][v] = hx_fma(hx_splat(weights[r][k]), x, sums[r][v]);
        }
    }
    HX_UNROLL for (int r = 0; r < THIN_ROWS; r++) {
        if (first + r >= p->out.rows) break;
        float *out = p->out.data + (first + r) * p->out.stride + column;
        HX_UNROLL for (int v = 0; v < vectors; v++) {
            if (adds) sums[r][v] += hx_load_up_to(out + v * HX_LANES, left);
            hx_store_up_to(out + v * HX_LANES, sums[r][v], left);
        }
    }
}

static void mix_run(const hx_thin_product p, bool adds) {
    for (int64_t row = 0; row < p.out.rows; row += THIN_ROWS) {
        int64_t column = 0;
        for (; column + THIN_VECTORS * HX_LANES <= p.out.columns; column += THIN_VECTORS * HX_LANES)
            mix_tile(&p, row, column, THIN_VECTORS, HX_LANES, adds);
        for (; column < p.out.columns; column += HX_LANES) mix_tile(&p, row, column, 1, p.out.columns - column, adds);
    }
}

void HX_ENTRY(multiply_by_columns)(const hx_thin_product *product) {
    int64_t length = product->depth > HX_MOST_FLOAT_TERMS ? HX_RUN_TERMS : product->depth, done = 0;
    do {
        hx_thin_product run = *product;
        run.depth = HX_MIN(length, product->depth - done);
        run.left.data += done;
        run.right.data += done * run.right.stride;
        mix_run(run, done > 0);
    } while ((done += length) < product->depth);
}

int64_t HX_ENTRY(trim_below)(const float *row, int64_t count, float bound) {
    for (; count >= HX_LANES; count -= HX_LANES) {
        hx_floats x = hx_load(row + count - HX_LANES);
        if (hx_any(hx_less(hx_splat(bound), x)) || hx_any(hx_is_nan(x))) break;
    }
    while (count > 0 && row[count - 1] <= bound) count--;
    return count;
}
