/* Rotary embeddings and copies over a block. */
#include "cpu/kernels/f32/internal.h"

HX_INLINE hx_floats read_operand(const hx_source_block *operand, int64_t row, int64_t column, int64_t left) {
    const float *start = operand->data + row * operand->stride;
    return operand->repeats ? hx_splat(*start) : hx_load_up_to(start + column, left);
}

#define FOR_EACH_VECTOR(out)                     \
    for (int64_t row = 0; row < out.rows; row++) \
        for (int64_t column = 0, left = out.columns; left > 0; column += HX_LANES, left -= HX_LANES)

void HX_ENTRY(rotate)(const hx_block *result, const hx_source_block *in, const hx_source_block *cosines,
                      const hx_source_block *sines) {
    const hx_block half = {result->data, result->stride, result->rows, result->columns / 2};
    const hx_source_block x = {in->data, in->stride}, cos = {cosines->data, cosines->stride},
                          sin = {sines->data, sines->stride};
    FOR_EACH_VECTOR(half) {
        const int64_t later = column + half.columns;
        hx_floats a = read_operand(&x, row, column, left), b = read_operand(&x, row, later, left);
        float *out = half.data + row * half.stride;
        hx_store_up_to(out + column,
                       a * read_operand(&cos, row, column, left) - b * read_operand(&sin, row, column, left), left);
        hx_store_up_to(out + later, b * read_operand(&cos, row, later, left) + a * read_operand(&sin, row, later, left),
                       left);
    }
}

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
    FOR_EACH_VECTOR(out) {
        hx_floats x = first.data ? read_operand(&first, row, column, left) : hx_zeros();
        hx_store_up_to(out.data + row * out.stride + column, x, left);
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
