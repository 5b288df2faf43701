/* Puts the operands of a product in the layouts that tile.h reads. */
#include "base/number.h"
#include "cpu/kernels/int/entries.h"
#include "cpu/kernels/int/tile.h"

/* Loads `count` bytes as signed, then zeros. `flips` is a vector of 128s if the source is unsigned, else of 0s. */
HX_INLINE hx_u8s load_signed(const uint8_t *from, int64_t count, const uint8_t *flips) {
    return hx_load_bytes_up_to(from, count) ^ hx_load_bytes_up_to(flips, count);
}

/* read_columns and read_rows fill `quads` with HX_BYTES of depth, for HX_LANES columns starting at `column`. */
static void read_columns(const hx_panel_source *source, int column, int64_t depth, const uint8_t *flips,
                         hx_floats quads[HX_LANES]) {
    for (int i = 0; i < HX_LANES; i++) {
        quads[i] = hx_zeros();
        if (column + i >= source->columns) continue;
        const uint8_t *from = source->data + (column + i) * source->column_stride + depth;
        quads[i] = (hx_floats)load_signed(from, source->depth - depth, flips);
    }
    hx_transpose_lanes(quads);
}

static void read_rows(const hx_panel_source *source, int column, int64_t depth, const uint8_t *flips,
                      hx_floats quads[HX_LANES]) {
    int columns = source->columns - column;
    for (int i = 0; i < HX_LANES; i++) {
        hx_bits quad = {0};
        HX_UNROLL for (int byte = 0; byte < 4; byte++) {
            int64_t row = depth + 4 * i + byte;
            if (row >= source->depth || columns <= 0) continue;
            const uint8_t *from = source->data + row * source->depth_stride + column;
            hx_u8s part = columns >= HX_LANES ? (hx_u8s){0} : hx_load_bytes_up_to(from, columns);
            hx_ints values = columns >= HX_LANES ? hx_widen_u8(from) : hx_widen_u8(&part);
            quad |= (hx_bits)(values ^ flips[0]) << (8 * byte);
        }
        quads[i] = (hx_floats)quad;
    }
}

void HX_ENTRY(pack_panel)(const hx_panel_source *source, uint8_t *steps, int32_t *sums) {
    uint8_t flips[HX_BYTES];
    memset(flips, source->is_unsigned ? 128 : 0, sizeof flips);
    int64_t half_bytes = 4 * source->padded_columns, step_bytes = source->nibbles ? half_bytes : 2 * half_bytes;

    for (int column = 0; column < source->padded_columns; column += HX_LANES) {
        uint8_t *to = steps + 4 * column;
        hx_ints sum = {0};
        for (int64_t depth = 0; depth < source->depth; depth += HX_BYTES) {
            hx_floats quads[HX_LANES];
            (source->depth_stride == 1 ? read_columns : read_rows)(source, column, depth, flips, quads);
            for (int i = 0; i < HX_LANES && depth + 4 * i < source->depth; i += 2) {
                hx_u8s halves[2] = {(hx_u8s)quads[i], (hx_u8s)quads[i + 1]};
                sum += hx_dot(hx_dot((hx_ints){0}, hx_splat_byte(1), halves[0]), hx_splat_byte(1), halves[1]);
                hx_order_step(halves);
                uint8_t *step = to + (depth / HX_INTEGER_STEP + i / 2) * step_bytes;
                if (source->nibbles) {
                    hx_store_bytes(step,
                                   ((halves[0] & 15) | (hx_u8s)((hx_bits)(halves[1] & 15) << 4)) ^ HX_NIBBLE_FLIPS);
                } else {
                    hx_store_bytes(step, halves[0]);
                    hx_store_bytes(step + half_bytes, halves[1]);
                }
            }
        }
        hx_store_bytes(sums + column, (hx_u8s)sum);
    }
}

#if HX_ARRANGED_SIZE
void HX_ENTRY(arrange)(const hx_byte_rows *rows) {
    const hx_byte_rows r = *rows;
    for (int64_t row = 0; row < r.rows; row += 2) {
        const uint8_t *first = r.x + row * r.x_stride, *second = row + 1 < r.rows ? first + r.x_stride : first;
        uint8_t *to = r.out + row * r.out_stride;
        for (int64_t i = 0; i < r.columns; i += HX_INTEGER_STEP, to += HX_ROW_STEP) {
            hx_arrange_step(to, r.out_stride, first + i, second + i);
        }
    }
}
#endif
