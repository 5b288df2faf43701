/* Kernels whose every result comes from the same position of their operands. */
#include "base/number.h"
#include "cpu/kernels/int/entries.h"

void HX_ENTRY(copy)(const hx_byte_rows *rows) {
    const hx_byte_rows r = *rows;
    HX_UNROLL for (int power = 0; power < 6; power++) {
        if (1 << power >= HX_BYTES || r.columns >> power != 1) continue;
        for (int64_t row = 0; row < r.rows; row++) {
            hx_copy_ends(r.out + row * r.out_stride, r.x + row * r.x_stride, r.columns, 1 << power);
        }
    }
    int64_t last = r.columns - HX_BYTES;
    for (int64_t row = 0; last >= 0 && row < r.rows; row++) {
        uint8_t *to = r.out + row * r.out_stride;
        const uint8_t *from = r.x + row * r.x_stride;
        for (int64_t i = 0; i < last; i += HX_BYTES) hx_store_bytes(to + i, hx_load_bytes(from + i));
        hx_store_bytes(to + last, hx_load_bytes(from + last));
    }
}

/* Loads up to HX_BYTES values of `size` bytes each as int32s, in their original order. `left` values remain. */
HX_INLINE void load_widened(const uint8_t *from, int size, int64_t left, hx_ints values[4]) {
    hx_u8s part[2];
    if (left < HX_BYTES) {
        part[0] = hx_load_bytes_up_to(from, left * size);
        part[1] = left * size > HX_BYTES ? hx_load_bytes_up_to(from + HX_BYTES, left * size - HX_BYTES) : (hx_u8s){0};
        from = (const uint8_t *)part;
    }
    HX_UNROLL for (int v = 0; v < 4; v++) {
        values[v] = size == 1 ? hx_widen_u8(from + v * HX_LANES) : hx_widen_u16(from + 2 * v * HX_LANES);
    }
}

void HX_ENTRY(split)(const hx_byte_rows *rows) {
    const hx_byte_rows r = *rows;
    for (int64_t row = 0; row < r.rows; row++) {
        for (int64_t i = 0; i < r.columns; i += HX_BYTES) {
            hx_ints values[4], bytes[4];
            load_widened(r.x + row * r.x_stride + 2 * i, 2, r.columns - i, values);
            HX_UNROLL for (int high = 0; high < 2; high++) {
                HX_UNROLL for (int v = 0; v < 4; v++) bytes[v] = high ? values[v] >> 8 : values[v] & 0xff;
                uint8_t *to = r.out + (2 * row + high) * r.out_stride + i;
                hx_store_bytes_up_to(to, hx_in_order(hx_narrow(bytes)), r.columns - i);
            }
        }
    }
}

void HX_ENTRY(look_up)(const hx_byte_rows *rows, const uint8_t table[256]) {
    const hx_byte_rows r = *rows;
#ifdef HX_PREPARES_TABLES
    _Alignas(HX_BYTES) uint8_t prepared[256];
    hx_prepare_table(prepared, table);
    table = prepared;
#endif
    for (int64_t row = 0; row < r.rows; row++) {
        for (int64_t i = 0; i < r.columns; i += HX_BYTES) {
            hx_u8s x = hx_load_bytes_up_to(r.x + row * r.x_stride + i, r.columns - i);
            hx_store_bytes_up_to(r.out + row * r.out_stride + i, hx_look_up(x, table), r.columns - i);
        }
    }
}

HX_INLINE void combine_rows(const hx_byte_rows r, const hx_bilinear formula, bool multiplies) {
    const hx_u8s zero = {0};
    for (int64_t row = 0; row < r.rows; row++) {
        for (int64_t i = 0; i < r.columns; i += HX_BYTES) {
            int64_t left = r.columns - i;
            hx_u8s xs[4], ys[4];
            hx_make_quads(hx_load_bytes_up_to(r.x + row * r.x_stride + i, left), zero, zero, zero, xs);
            hx_make_quads(hx_load_bytes_up_to(r.y + row * r.y_stride + i, left), zero, zero, zero, ys);
            hx_ints results[4];
            HX_UNROLL for (int v = 0; v < 4; v++) {
                hx_floats x = hx_as_floats((hx_ints)xs[v]), of_y = hx_splat(formula.of_y);
                if (multiplies) of_y = hx_fma(x, hx_splat(formula.of_both), of_y);
                results[v] =
                    hx_requantize((hx_ints)ys[v], of_y, hx_fma(x, hx_splat(formula.of_x), hx_splat(formula.constant)));
            }
            hx_store_bytes_up_to(r.out + row * r.out_stride + i, hx_narrow(results), left);
        }
    }
}

void HX_ENTRY(combine)(const hx_byte_rows *rows, const hx_bilinear *formula) {
    if (formula->of_both == 0)
        combine_rows(*rows, *formula, false);
    else
        combine_rows(*rows, *formula, true);
}

/* Quantizes up to HX_BYTES values. It divides by the scale, not multiplies, to round exactly as the interpreter
 * does. */
HX_INLINE void quantize_some(uint8_t *to, const float *reals, int64_t left, const hx_coding coding) {
    hx_ints values[4] = {0};
    HX_UNROLL for (int v = 0; v < 4; v++) {
        if (v * HX_LANES >= left) break;
        hx_floats steps = hx_load_up_to(reals + v * HX_LANES, left - v * HX_LANES) / coding.scale;
        steps = hx_limit(hx_select(hx_is_nan(steps), hx_zeros(), steps), hx_splat(-0x1p17F), hx_splat(0x1p17F));
        values[v] = hx_nearest(steps) + coding.zero_point;
    }
    if (coding.size == 1) {
        hx_store_bytes_up_to(to, hx_in_order(hx_narrow(values)), left);
        return;
    }
    uint8_t part[2 * HX_BYTES];
    HX_UNROLL for (int v = 0; v < 4; v++) hx_narrow_u16((left < HX_BYTES ? part : to) + 2 * v * HX_LANES, values[v]);
    if (left < HX_BYTES) memcpy(to, part, 2 * (size_t)left);
}

void HX_ENTRY(quantize)(void *stored, const float *reals, int64_t count, const hx_coding *coding) {
    const hx_coding c = *coding;
    uint8_t *to = stored;
    int64_t i = 0;
    for (; i + HX_BYTES <= count; i += HX_BYTES) quantize_some(to + i * c.size, reals + i, HX_BYTES, c);
    if (i < count) quantize_some(to + i * c.size, reals + i, count - i, c);
}

HX_INLINE void dequantize_some(float *reals, const uint8_t *from, int64_t left, const hx_coding coding) {
    hx_ints values[4];
    load_widened(from, coding.size, left, values);
    HX_UNROLL for (int v = 0; v < 4; v++) {
        if (v * HX_LANES >= left) break;
        hx_floats real = hx_as_floats(values[v] - coding.zero_point) * coding.scale;
        hx_store_up_to(reals + v * HX_LANES, real, left - v * HX_LANES);
    }
}

void HX_ENTRY(dequantize)(float *reals, const void *stored, int64_t count, const hx_coding *coding) {
    const hx_coding c = *coding;
    const uint8_t *from = stored;
    int64_t i = 0;
    for (; i + HX_BYTES <= count; i += HX_BYTES) dequantize_some(reals + i, from + i * c.size, HX_BYTES, c);
    if (i < count) dequantize_some(reals + i, from + i * c.size, count - i, c);
}
