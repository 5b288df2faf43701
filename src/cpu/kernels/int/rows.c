/* Sums, norms and softmax over the rows of 8-bit tensors. */
#include <math.h>

#include "base/number.h"
#include "cpu/kernels/int/entries.h"
#include "cpu/kernels/vector/math.h"

enum { ROWS_AT_ONCE = 8 }; /* interleaving rows hides the latency of their sums, roots and divisions */

void HX_ENTRY(sum_down)(const hx_byte_rows *rows, int32_t zero_point, float scale, float bias) {
    const hx_byte_rows r = *rows;
    /* Rows are added four at a time. A final short group is filled up with zeros, which the offset accounts for. */
    int64_t offset = (int64_t)hx_round_up((size_t)r.rows, 4) * HX_DOT_OFFSET - r.rows * zero_point;
    for (int64_t column = 0; column < r.columns; column += HX_BYTES) {
        int64_t left = r.columns - column;
        hx_ints sums[4];
        HX_UNROLL for (int v = 0; v < 4; v++) sums[v] = hx_splat_int((int32_t)offset);
        for (int64_t row = 0; row < r.rows; row += 4) {
            hx_u8s values[4] = {0}, quads[4];
            HX_UNROLL for (int i = 0; i < 4; i++) {
                if (row + i < r.rows) values[i] = hx_load_bytes_up_to(r.x + (row + i) * r.x_stride + column, left);
                values[i] = hx_centre(values[i]);
            }
            hx_make_quads(values[0], values[1], values[2], values[3], quads);
            HX_UNROLL for (int v = 0; v < 4; v++) sums[v] = hx_dot(sums[v], quads[v], hx_splat_byte(1));
        }
        HX_UNROLL for (int v = 0; v < 4; v++) sums[v] = hx_requantize(sums[v], hx_splat(scale), hx_splat(bias));
        hx_store_bytes_up_to(r.out + column, hx_narrow(sums), left);
    }
}

typedef struct row_sums {
    int64_t values, squares;
} row_sums;

/* Sums a row's values and their squares. With c = HX_DOT_OFFSET, the dot products give the sums of x - c and of (x -
 * c)(x - 128) over the zero-padded row. The last two lines recover the plain sums from those. */
HX_INLINE row_sums sum_row(const uint8_t *row, int64_t count) {
    hx_ints centred = {0}, products = {0};
    int64_t at = 0;
    for (; at < count; at += HX_BYTES) {
        hx_u8s x = hx_load_bytes_up_to(row + at, count - at);
        centred = hx_dot(centred, hx_centre(x), hx_splat_byte(1));
        products = hx_dot(products, hx_centre(x), x ^ 128);
    }
    int64_t values = hx_sum_ints(centred) + at * HX_DOT_OFFSET;
    return (row_sums){values, hx_sum_ints(products) + (128 + HX_DOT_OFFSET) * values - at * 128 * HX_DOT_OFFSET};
}

void HX_ENTRY(sum_across)(const hx_byte_rows *rows, int32_t zero_point, int32_t factor, int32_t *sums) {
    const hx_byte_rows r = *rows;
    for (int64_t row = 0; row < r.rows; row++) {
        sums[row] = (int32_t)(sum_row(r.x + row * r.x_stride, r.columns).values - r.columns * zero_point) * factor;
    }
}

/* Loads HX_BYTES bytes as floats, in their original order. Values past the first `left` are 0. */
HX_INLINE void load_floats(const uint8_t *from, int64_t left, hx_floats values[4]) {
    const hx_u8s zero = {0};
    hx_u8s quads[4];
    hx_make_quads(hx_for_splitting(hx_load_bytes_up_to(from, left)), zero, zero, zero, quads);
    HX_UNROLL for (int v = 0; v < 4; v++) values[v] = hx_as_floats((hx_ints)quads[v]);
}

HX_INLINE void normalize_row(uint8_t *out, const uint8_t *in, int64_t count, const hx_integer_norm *norm, float centre,
                             float factor) {
    for (int64_t at = 0; at < count; at += HX_BYTES) {
        hx_floats values[4];
        hx_ints results[4];
        load_floats(in + at, count - at, values);
        HX_UNROLL for (int v = 0; v < 4; v++) {
            hx_floats scale = hx_load(norm->scales + at + v * HX_LANES),
                      bias = hx_load(norm->biases + at + v * HX_LANES);
            results[v] = hx_nearest(hx_fma((values[v] - centre) * factor, scale, bias));
        }
        hx_store_bytes_up_to(out + at, hx_in_order(hx_narrow(results)), count - at);
    }
}

void HX_ENTRY(normalize)(const hx_byte_rows *rows, const hx_integer_norm *norm) {
    const hx_byte_rows r = *rows;
    const hx_integer_norm n = *norm;
    const double share = 1 / (double)r.columns;
    for (int64_t first = 0; first < r.rows; first += ROWS_AT_ONCE) {
        int64_t count = HX_MIN(r.rows - first, ROWS_AT_ONCE);
        float centres[ROWS_AT_ONCE], factors[ROWS_AT_ONCE];
        for (int64_t i = 0; i < count; i++) {
            row_sums sums = sum_row(r.x + (first + i) * r.x_stride, r.columns);
            /* `centre` is the mean times the row's length, so the variance stays an exact integer. */
            int64_t centre = n.centres ? sums.values : n.zero_point * r.columns;
            int64_t deviations = sums.squares * r.columns - 2 * centre * sums.values + centre * centre;
            centres[i] = (float)((double)centre / (double)r.columns);
            factors[i] = 1 / sqrtf((float)((double)deviations * share * share + n.epsilon));
        }
        for (int64_t i = 0; i < count; i++) {
            normalize_row(r.out + (first + i) * r.out_stride, r.x + (first + i) * r.x_stride, r.columns, &n, centres[i],
                          factors[i]);
        }
    }
}

HX_INLINE float largest_in_row(const uint8_t *row, int64_t count) {
    hx_u8s largest = {0};
    for (int64_t at = 0; at < count; at += HX_BYTES)
        largest = hx_max_bytes(largest, hx_load_bytes_up_to(row + at, count - at));
    largest = hx_max_bytes(largest, (hx_u8s)((hx_bits)largest >> 16));
    largest = hx_max_bytes(largest, (hx_u8s)((hx_bits)largest >> 8));
    return hx_max_lanes(hx_as_floats((hx_ints)largest & 0xff));
}

/* Writes 2^((x - largest) * slope) for each x in the row, and returns the sum of those powers. */
HX_INLINE float raise_row(float *powers, const uint8_t *row, int64_t count, float largest, float slope) {
    hx_floats sum = hx_zeros();
    for (int64_t at = 0; at < count; at += HX_BYTES) {
        hx_floats values[4];
        load_floats(row + at, count - at, values);
        HX_UNROLL for (int v = 0; v < 4; v++) {
            int64_t left = count - at - v * HX_LANES;
            hx_floats power = hx_zeros();
            if (left > 0) power = hx_exp2_in_range(hx_at_least((values[v] - largest) * slope, hx_splat(-100)));
            sum += hx_fill_beyond(power, left, 0);
            hx_store(powers + at + v * HX_LANES, power);
        }
    }
    return hx_sum_lanes(sum);
}

void HX_ENTRY(softmax)(const hx_byte_rows *rows, const hx_coding *from, const hx_coding *to, float *scratch) {
    const hx_byte_rows r = *rows;
    const float slope = from->scale * HX_LOG2_E, step = to->scale, zero_point = (float)to->zero_point;
    float largest = largest_in_row(r.x, r.columns);
    for (int64_t row = 0; row < r.rows; row++) {
        const uint8_t *in = r.x + row * r.x_stride;
        hx_floats factor = hx_splat(1 / (raise_row(scratch, in, r.columns, largest, slope) * step));
        if (row + 1 < r.rows) largest = largest_in_row(in + r.x_stride, r.columns);
        for (int64_t at = 0; at < r.columns; at += HX_BYTES) {
            hx_ints results[4];
            HX_UNROLL for (int v = 0; v < 4; v++) {
                results[v] = hx_nearest(hx_fma(hx_load(scratch + at + v * HX_LANES), factor, hx_splat(zero_point)));
            }
            hx_store_bytes_up_to(r.out + row * r.out_stride + at, hx_in_order(hx_narrow(results)), r.columns - at);
        }
    }
}
