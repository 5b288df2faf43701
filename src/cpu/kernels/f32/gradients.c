/* The inner loops that only training needs. */
#include "cpu/kernels/f32/internal.h"

enum { COLUMN_VECTORS = 4, SIDE = 6 };

HX_INLINE void sum_columns(const hx_block *sums, const hx_source_block *x, const hx_source_block *y, int64_t column,
                           int vectors, int64_t left) {
    hx_floats totals[COLUMN_VECTORS] = {0};
    for (int64_t row = 0; row < sums->rows; row++) {
        const float *a = x->data + row * x->stride + column, *b = y->data + row * y->stride + column;
        HX_UNROLL for (int v = 0; v < vectors; v++) {
            totals[v] = hx_fma(hx_load_up_to(a + v * HX_LANES, left), hx_load_up_to(b + v * HX_LANES, left), totals[v]);
        }
    }
    float *to = sums->data + column;
    HX_UNROLL for (int v = 0; v < vectors; v++, to += HX_LANES)
        hx_store_up_to(to, hx_load_up_to(to, left) + totals[v], left);
}

void HX_ENTRY(sum_products)(const hx_block *sums, const hx_source_block *x, const hx_source_block *y) {
    int64_t column = 0;
    for (; column + COLUMN_VECTORS * HX_LANES <= sums->columns; column += COLUMN_VECTORS * HX_LANES)
        sum_columns(sums, x, y, column, COLUMN_VECTORS, HX_LANES);
    for (; column < sums->columns; column += HX_LANES) sum_columns(sums, x, y, column, 1, sums->columns - column);
}

void HX_ENTRY(route_maxima)(const hx_block *out, const float *x, const hx_source_block *maxima, float *pending) {
    const hx_block to = *out;
    const hx_source_block largest = *maxima;
    for (int64_t row = 0; row < to.rows; row++) {
        int64_t pixel = row * to.stride, anchor = row * largest.stride, end = anchor + to.columns;
        for (; anchor + HX_LANES <= end; pixel += HX_LANES, anchor += HX_LANES) {
            hx_mask wins = hx_equal(hx_load(x + pixel), hx_load(largest.data + anchor));
            hx_floats g = hx_load(pending + anchor);
            hx_store(to.data + pixel, hx_load(to.data + pixel) + hx_select(wins, g, hx_zeros()));
            hx_store(pending + anchor, hx_select(wins, hx_zeros(), g));
        }
        for (; anchor < end; pixel++, anchor++) {
            if (x[pixel] != largest.data[anchor]) continue;
            to.data[pixel] += pending[anchor];
            pending[anchor] = 0;
        }
    }
}

/* One line of a transform. The points are 0, 1, -1, 2, -2 and infinity. */
HX_INLINE void transform_line(hx_gradient_transform kind, const hx_floats d[SIDE], hx_floats out[SIDE]) {
    if (kind == HX_POINTS_TO_TAPS) {
        hx_floats ones = (d[1] + d[2]) * (1.0F / 6), twos = (d[3] + d[4]) * (1.0F / 6);
        out[0] = (d[0] + twos) * 0.25F - ones;
        out[1] = (d[2] - d[1] + (d[3] - d[4]) * 0.5F) * (1.0F / 6);
        out[2] = twos - ones + d[5];
        return;
    }
    bool is_patch = kind == HX_PATCH_TO_POINTS;
    hx_floats even_1 = is_patch ? d[4] - d[2] * 4 : d[0] + d[2], odd_1 = is_patch ? d[3] - d[1] * 4 : d[1] + d[3];
    hx_floats even_2 = is_patch ? d[4] - d[2] : d[0] + d[2] * 4, odd_2 = is_patch ? d[3] - d[1] : d[1] + d[3] * 4;
    out[0] = is_patch ? (d[0] - d[2]) * 4 + even_2 : d[0];
    out[1] = even_1 + odd_1;
    out[2] = even_1 - odd_1;
    out[3] = even_2 + odd_2 * 2;
    out[4] = even_2 - odd_2 * 2;
    out[5] = is_patch ? d[5] - d[3] - odd_2 * 4 : d[3];
}

HX_INLINE bool transform(hx_gradient_transform kind, int from_side, int to_side, const hx_block *out,
                         const float *const *from, int64_t offset) {
    const hx_block to = *out;
    hx_floats total = hx_zeros();
    for (int64_t column = 0; column < to.columns; column += HX_LANES) {
        hx_floats halfway[SIDE][SIDE], line[SIDE], result[SIDE];
        for (int x = 0; x < from_side; x++) {
            HX_UNROLL for (int y = 0; y < from_side; y++) line[y] = hx_load(from[y * from_side + x] + offset + column);
            transform_line(kind, line, halfway[x]);
        }
        float *next = to.data + column;
        for (int y = 0; y < to_side; y++) {
            HX_UNROLL for (int x = 0; x < from_side; x++) line[x] = halfway[x][y];
            transform_line(kind, line, result);
            HX_UNROLL for (int x = 0; x < to_side; x++, next += to.stride) hx_store(next, result[x]);
            if (kind == HX_POINTS_TO_TAPS) total += result[0] + result[1] + result[2];
        }
    }
    return !hx_any(hx_is_nan(total * 0));
}

bool HX_ENTRY(transform_gradient)(hx_gradient_transform kind, const hx_block *out, const float *const *from,
                                  int64_t offset) {
    if (kind == HX_PATCH_TO_POINTS) return transform(HX_PATCH_TO_POINTS, SIDE, SIDE, out, from, offset);
    if (kind == HX_TILE_TO_POINTS) return transform(HX_TILE_TO_POINTS, 4, SIDE, out, from, offset);
    return transform(HX_POINTS_TO_TAPS, SIDE, 3, out, from, offset);
}
