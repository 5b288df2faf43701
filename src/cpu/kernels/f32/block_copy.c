/* Copies and transposes of a block of floats, for the steps that stage their operands. */
#include "cpu/kernels/f32/internal.h"

static void copy_spaced(float *to, int64_t to_step, const float *from, int64_t from_step, int64_t count) {
    _Pragma("GCC unroll 8") for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, sizeof *to);
}

void HX_ENTRY(copy)(const hx_block *result, const hx_source_block *in) {
    const hx_block out = *result;
    const hx_source_block first = *in;
    /* A partial store is slow. So a row's last vector overlaps the one before, and very short rows go by column. */
    if (first.data && !first.repeats && out.columns >= HX_LANES) {
        const int64_t last = out.columns - HX_LANES;
        for (int64_t row = 0; row < out.rows; row++) {
            const float *from = first.data + row * first.stride;
            float *to = out.data + row * out.stride;
            for (int64_t column = 0; column < last; column += HX_LANES) hx_store(to + column, hx_load(from + column));
            hx_store(to + last, hx_load(from + last));
        }
        return;
    }
    if (first.data && !first.repeats && out.columns <= 4) {
        for (int64_t i = 0; i < out.columns; i++)
            copy_spaced(out.data + i, out.stride, first.data + i, first.stride, out.rows);
        return;
    }
    for (int64_t row = 0; row < out.rows; row++) {
        const float *from = first.data ? first.data + row * first.stride : NULL;
        for (int64_t column = 0, left = out.columns; left > 0; column += HX_LANES, left -= HX_LANES) {
            hx_floats x = !from ? hx_zeros() : first.repeats ? hx_splat(*from) : hx_load_up_to(from + column, left);
            hx_store_up_to(out.data + row * out.stride + column, x, left);
        }
    }
}

HX_INLINE void transpose_square(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                                int64_t columns) {
    hx_floats square[HX_LANES];
    HX_UNROLL for (int i = 0; i < HX_LANES; i++) {
        square[i] = i < columns ? hx_load_up_to(from + i * from_stride, rows) : hx_zeros();
    }
    hx_transpose_lanes(square);
    HX_UNROLL for (int i = 0; i < HX_LANES; i++) {
        if (i < rows) hx_store_up_to(to + i * to_stride, square[i], columns);
    }
}

void HX_ENTRY(transpose)(const hx_block *result, const hx_source_block *in) {
    const hx_block out = *result;
    const hx_source_block source = *in;
    /* If one side is very short, such as 3 colour channels, a square transpose would be mostly empty. Copy instead. */
    if (out.columns <= HX_LANES / 4 || out.rows <= HX_LANES / 4) {
        bool by_column = out.columns < out.rows;
        for (int64_t i = 0; i < HX_MIN(out.columns, out.rows); i++) {
            if (by_column)
                copy_spaced(out.data + i, out.stride, source.data + i * source.stride, 1, out.rows);
            else
                copy_spaced(out.data + i * out.stride, 1, source.data + i, source.stride, out.columns);
        }
        return;
    }
    for (int64_t row = 0; row < out.rows; row += HX_LANES) {
        for (int64_t column = 0; column < out.columns; column += HX_LANES) {
            transpose_square(out.data + row * out.stride + column, out.stride,
                             source.data + column * source.stride + row, source.stride, out.rows - row,
                             out.columns - column);
        }
    }
}
