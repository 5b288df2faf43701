/* Kernels that keep channels apart. Four taps of a channel make a quad, so that they too run on dot products. */
#include "backends/cpu/integer/entries.h"
#include "base/number.h"

/* HX_BYTES channels, in split order. */
struct hx_filter {
    hx_ints offsets[4];
    hx_floats scales[4], biases[4];
    hx_u8s weights[][4]; /* for each group of taps */
};

HX_INLINE size_t filter_size(int64_t tap_groups) {
    return sizeof(struct hx_filter) + (size_t)tap_groups * sizeof(hx_u8s[4]);
}

size_t HX_ENTRY(filter_bytes)(int64_t period, int taps) {
    return (size_t)hx_ceil_div(period, HX_BYTES) * filter_size(hx_ceil_div(taps, HX_TAP_GROUP));
}

void HX_ENTRY(pack_filters)(const hx_filter_source *source, struct hx_filter *filters) {
    size_t size = filter_size(hx_ceil_div(source->taps, HX_TAP_GROUP));
    for (int64_t i = 0; i < source->period; i++) {
        struct hx_filter *filter = (struct hx_filter *)((char *)filters + (size_t)(i / HX_BYTES) * size);
        int64_t channel = i % source->channels;
        int v = hx_split_vector((int)(i % HX_BYTES)), lane = hx_split_lane((int)(i % HX_BYTES)), sum = 0;
        for (int tap = 0; tap < source->taps; tap++) {
            int weight = source->weights ? source->weights[channel * source->taps + tap] : 1;
            filter->weights[tap / HX_TAP_GROUP][v][4 * lane + tap % HX_TAP_GROUP] = (uint8_t)weight;
            sum += weight;
        }
        filter->offsets[v][lane] = sum * (HX_DOT_OFFSET - source->zero_point);
        filter->scales[v][lane] = source->scales[channel];
        filter->biases[v][lane] = source->biases[channel];
    }
}

HX_INLINE void add_taps(hx_ints sums[4], const hx_u8s taps[HX_TAP_GROUP], const hx_u8s weights[4]) {
    hx_u8s quads[4];
    hx_make_quads(hx_centre(taps[0]), hx_centre(taps[1]), hx_centre(taps[2]), hx_centre(taps[3]), quads);
    HX_UNROLL for (int v = 0; v < 4; v++) sums[v] = hx_dot(sums[v], quads[v], weights[v]);
}

HX_INLINE hx_u8s filter_pixel(const struct hx_filter *filter, const uint8_t *in, const int32_t *taps, int tap_groups) {
    hx_ints sums[4];
    HX_UNROLL for (int v = 0; v < 4; v++) sums[v] = filter->offsets[v];
    for (int group = 0; group < tap_groups; group++, taps += HX_TAP_GROUP) {
        hx_u8s values[HX_TAP_GROUP];
        HX_UNROLL for (int t = 0; t < HX_TAP_GROUP; t++) values[t] = hx_load_bytes(in + taps[t]);
        add_taps(sums, values, filter->weights[group]);
    }
    HX_UNROLL for (int v = 0; v < 4; v++) {
        HX_PIN(sums[v]);
        sums[v] = hx_requantize(sums[v], filter->scales[v], filter->biases[v]);
    }
    return hx_narrow(sums);
}

void HX_ENTRY(depthwise)(const hx_integer_window *row) {
    const hx_integer_window r = *row;
    const char *filter = (const char *)r.filters;
    for (int64_t first = 0; first < r.period; first += HX_BYTES, filter += filter_size(r.tap_groups)) {
        for (int64_t at = first, from = first; at < r.length; at += r.period, from += r.in_step) {
            hx_u8s result = filter_pixel((const struct hx_filter *)filter, r.in + from, r.taps, r.tap_groups);
            hx_store_bytes_up_to(r.out + at, result, HX_MIN(r.period - first, r.length - at));
        }
    }
}

void HX_ENTRY(max_pool)(const hx_integer_window *row) {
    const hx_integer_window r = *row;
    for (int64_t first = 0; first < r.period; first += HX_BYTES) {
        for (int64_t at = first, from = first; at < r.length; at += r.period, from += r.in_step) {
            hx_u8s largest = {0};
            for (const int32_t *taps = r.taps; taps < r.taps + r.tap_groups * HX_TAP_GROUP; taps += HX_TAP_GROUP) {
                HX_UNROLL for (int t = 0; t < HX_TAP_GROUP; t++) {
                    largest = hx_max_bytes(largest, hx_load_bytes(r.in + from + taps[t]));
                }
            }
            hx_store_bytes_up_to(r.out + at, largest, HX_MIN(r.period - first, r.length - at));
        }
    }
}

void HX_ENTRY(sum_down)(const hx_byte_rows *rows, int32_t zero_point, float scale, float bias) {
    const hx_byte_rows r = *rows;
    const hx_u8s one = hx_splat_byte(1), ones[4] = {one, one, one, one};
    /* Rows that are missing from the last group count as zeros. */
    int64_t offset = (int64_t)hx_round_up((size_t)r.rows, HX_TAP_GROUP) * HX_DOT_OFFSET - r.rows * zero_point;
    for (int64_t column = 0; column < r.columns; column += HX_BYTES) {
        int64_t left = r.columns - column;
        hx_ints sums[4];
        HX_UNROLL for (int v = 0; v < 4; v++) sums[v] = hx_splat_int((int32_t)offset);
        for (int64_t row = 0; row < r.rows; row += HX_TAP_GROUP) {
            hx_u8s values[HX_TAP_GROUP];
            HX_UNROLL for (int t = 0; t < HX_TAP_GROUP; t++) {
                values[t] =
                    row + t < r.rows ? hx_load_bytes_up_to(r.x + (row + t) * r.x_stride + column, left) : (hx_u8s){0};
            }
            add_taps(sums, values, ones);
        }
        HX_UNROLL for (int v = 0; v < 4; v++) sums[v] = hx_requantize(sums[v], hx_splat(scale), hx_splat(bias));
        hx_store_bytes_up_to(r.out + column, hx_narrow(sums), left);
    }
}

void HX_ENTRY(sum_across)(const hx_byte_rows *rows, int32_t zero_point, int32_t factor, int32_t *sums) {
    const hx_byte_rows r = *rows;
    int64_t offset = (int64_t)hx_round_up((size_t)r.columns, HX_BYTES) * HX_DOT_OFFSET - r.columns * zero_point;
    for (int64_t row = 0; row < r.rows; row++) {
        hx_ints sum = {0};
        for (int64_t i = 0; i < r.columns; i += HX_BYTES) {
            hx_u8s values = hx_load_bytes_up_to(r.x + row * r.x_stride + i, r.columns - i);
            sum = hx_dot(sum, hx_centre(values), hx_splat_byte(1));
        }
        /* Within HX_INTEGER_MAX_DEPTH, a float holds the sum exactly. */
        sums[row] = ((int32_t)hx_sum_lanes(hx_as_floats(sum)) + (int32_t)offset) * factor;
    }
}
