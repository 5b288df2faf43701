/* Depthwise convolutions and max pools. The convolution first interleaves four input rows, so that each channel of each
 * column is a quad. It can then use dot products, and all output pixels that read a column share that shuffle. */
#include "base/number.h"
#include "cpu/kernels/int/entries.h"

#define TILE_PERIODS (HX_REGISTERS / 8)

/* AVX2's byte multiply cannot saturate on magnitudes of weights times signed values. So there the values are made
 * signed, and inverted where a weight is negative, by an XOR with a second vector that is stored after the weights. */
#ifdef HX_HAS_SMALL_ROWS
enum { USES_MAGNITUDES = true, VALUE_OFFSET = 128 };

HX_INLINE hx_ints add_tap(hx_ints sums, hx_u8s x, const hx_u8s weights[2]) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)weights[0], (__m256i)(x ^ weights[1]));
    return sums + (hx_ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
#else
enum { USES_MAGNITUDES = false, VALUE_OFFSET = HX_DOT_OFFSET };

HX_INLINE hx_ints add_tap(hx_ints sums, hx_u8s x, const hx_u8s weights[1]) { return hx_dot(sums, x, weights[0]); }
#endif

enum { TAP_PARTS = 1 + USES_MAGNITUDES };

/* The filters for HX_BYTES consecutive elements of a period. */
struct hx_filter {
    int32_t offsets[HX_BYTES];
    float scales[HX_BYTES], biases[HX_BYTES];
    uint8_t weights[][TAP_PARTS][HX_BYTES][HX_STACKED_ROWS]; /* by tap */
};

HX_INLINE size_t filter_size(int64_t taps) {
    return sizeof(struct hx_filter) + (size_t)taps * sizeof(uint8_t[TAP_PARTS][HX_BYTES][HX_STACKED_ROWS]);
}

size_t HX_ENTRY(filter_bytes)(int64_t period, int taps) {
    return (size_t)hx_ceil_div(period, HX_BYTES) * filter_size(taps);
}

void HX_ENTRY(pack_filters)(const hx_filter_source *source, struct hx_filter *filters) {
    const hx_filter_source s = *source;
    size_t size = filter_size(hx_ceil_div(s.height, HX_STACKED_ROWS) * s.width);
    for (int64_t i = 0; i < s.period; i++) {
        struct hx_filter *filter = (struct hx_filter *)((char *)filters + (size_t)(i / HX_BYTES) * size);
        int64_t channel = i % s.channels, element = i % HX_BYTES;
        int32_t sum = 0, negatives = 0;
        for (int y = 0; y < s.height; y++) {
            for (int x = 0; x < s.width; x++) {
                int8_t weight = s.weights ? s.weights[(channel * s.height + y) * s.width + x] : 1;
                int tap = y / HX_STACKED_ROWS * s.width + x, row = y % HX_STACKED_ROWS;
                bool inverts = USES_MAGNITUDES && weight < 0;
                filter->weights[tap][TAP_PARTS - 1][element][row] = inverts ? 0x7f : 0x80;
                filter->weights[tap][0][element][row] = (uint8_t)(inverts ? -weight : weight);
                sum += weight;
                if (inverts) negatives -= weight; /* an inverted value is one less than its negative */
            }
        }
        filter->offsets[element] = sum * (VALUE_OFFSET - s.zero_point) + negatives;
        filter->scales[element] = s.scales[channel];
        filter->biases[element] = s.biases[channel];
    }
}

HX_INLINE void stack_some(uint8_t *to, const uint8_t *const *rows, int64_t at, int64_t left) {
    hx_u8s values[HX_STACKED_ROWS], quads[4];
    HX_UNROLL for (int r = 0; r < HX_STACKED_ROWS; r++) {
        values[r] = hx_for_splitting(hx_centre(hx_load_bytes_up_to(rows[r] + at, left)));
    }
    hx_make_quads(values[0], values[1], values[2], values[3], quads);
    HX_UNROLL for (int v = 0; v < 4; v++) {
        if (v * HX_LANES < left) hx_store_bytes_up_to(to + v * HX_BYTES, quads[v], 4 * left - v * HX_BYTES);
    }
}

void HX_ENTRY(stack)(uint8_t *quads, const uint8_t *const rows[HX_STACKED_ROWS], int64_t length) {
    const uint8_t *from[HX_STACKED_ROWS] = {rows[0], rows[1], rows[2], rows[3]};
    int64_t at = 0;
    for (; at + HX_BYTES <= length; at += HX_BYTES) stack_some(quads + 4 * at, from, at, HX_BYTES);
    if (at < length) stack_some(quads + 4 * at, from, at, length - at);
}

/* Computes `count` output bytes, starting at offset `at`, in each of `periods` consecutive periods. */
HX_INLINE void filter_tile(int periods, const hx_integer_window *r, const struct hx_filter *filter, int64_t from,
                           int64_t at, int64_t count) {
    hx_ints sums[TILE_PERIODS][4];
    HX_UNROLL for (int p = 0; p < periods; p++) {
        HX_UNROLL for (int v = 0; v < 4; v++) sums[p][v] = hx_load_ints(filter->offsets + v * HX_LANES);
    }
    int tap = 0;
    do {
        const uint8_t *quads = r->taps[tap] + from;
        HX_UNROLL for (int v = 0; v < 4; v++) {
            hx_u8s weights[TAP_PARTS];
            HX_UNROLL for (int part = 0; part < TAP_PARTS; part++) {
                weights[part] = hx_load_bytes(filter->weights[tap][part][v * HX_LANES]);
                HX_PIN(weights[part]);
            }
            HX_UNROLL for (int p = 0; p < periods; p++) {
                sums[p][v] = add_tap(sums[p][v], hx_load_bytes(quads + p * r->in_step + v * HX_BYTES), weights);
            }
        }
    } while (++tap < r->tap_count);

    HX_UNROLL for (int v = 0; v < 4; v++) {
        hx_floats scale = hx_load(filter->scales + v * HX_LANES), bias = hx_load(filter->biases + v * HX_LANES);
        HX_UNROLL for (int p = 0; p < periods; p++) {
            HX_PIN(sums[p][v]);
            sums[p][v] = hx_requantize(sums[p][v], scale, bias);
        }
    }
    HX_UNROLL for (int p = 0; p < periods; p++) {
        hx_store_bytes_up_to(r->out + at + p * r->period, hx_in_order(hx_narrow(sums[p])), count);
    }
}

void HX_ENTRY(depthwise)(const hx_integer_window *row) {
    const hx_integer_window r = *row;
    const char *next_filter = (const char *)r.filters;
    for (int64_t first = 0; first < r.period; first += HX_BYTES, next_filter += filter_size(r.tap_count)) {
        const struct hx_filter *filter = (const struct hx_filter *)next_filter;
        int64_t at = first, from = 4 * first, count = HX_MIN(r.period - first, HX_BYTES);
        for (; at + (TILE_PERIODS - 1) * r.period + count <= r.length; at += TILE_PERIODS * r.period) {
            filter_tile(TILE_PERIODS, &r, filter, from, at, count);
            from += TILE_PERIODS * r.in_step;
        }
        for (; at < r.length; at += r.period, from += r.in_step) {
            filter_tile(1, &r, filter, from, at, HX_MIN(count, r.length - at));
        }
    }
}

void HX_ENTRY(maximum)(const hx_integer_window *row) {
    const hx_integer_window r = *row;
    for (int64_t at = 0, from = 0; at < r.length; at += r.period, from += r.in_step) {
        int64_t count = HX_MIN(r.period, r.length - at);
        for (int64_t i = 0; i < count; i += HX_BYTES) {
            hx_u8s largest = {0};
            for (int tap = 0; tap < r.tap_count; tap++) {
                largest = hx_max_bytes(largest, hx_load_bytes_up_to(r.taps[tap] + from + i, count - i));
            }
            hx_store_bytes_up_to(r.out + at + i, largest, count - i);
        }
    }
}
