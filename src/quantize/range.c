#include "quantize/range.h"

/* A bias's scale is the product of two scales. With this lower bound, that product is still a normal float. */
#define SMALLEST_SCALE 1e-15f
/* HTP splits a product's symmetric 16-bit operand into two signed bytes, so it saturates at this level. */
#define HIGHEST_OF_TWO_BYTES 0x7f7f
#define PERCENTILE_TAIL 1e-4
#define CHUNK 256

hx_range hx_range_of(const float *numbers, size_t count) {
    float lowest = INFINITY, highest = -INFINITY;
#pragma omp simd reduction(min : lowest) reduction(max : highest)
    for (size_t i = 0; i < count; i++) {
        lowest = numbers[i] < lowest ? numbers[i] : lowest;
        highest = numbers[i] > highest ? numbers[i] : highest;
    }
    return (hx_range){lowest, highest};
}

hx_affine hx_affine_for(hx_range range, int bits, bool symmetric) {
    range = hx_range_with_zero(hx_range_clip(range, (hx_range){-1e30f, 1e30f}));
    /* If calibration saw only zeros, any scale will do, so use the range 0 to 1. */
    if (hx_range_span(range) == 0) range.highest = 1;
    float levels = (float)((1 << bits) - 1);
    if (symmetric) {
        int32_t middle = 1 << (bits - 1), highest = HX_MIN(middle - 1, HIGHEST_OF_TWO_BYTES);
        return (hx_affine){fmaxf(hx_range_peak(range) / (float)highest, SMALLEST_SCALE), middle};
    }
    float scale = fmaxf(hx_range_span(range) / levels, SMALLEST_SCALE);
    return (hx_affine){scale, (int32_t)fminf(nearbyintf(-range.lowest / scale), levels)};
}

hx_range hx_encoded_range(const hx_quant *quant) {
    int64_t lowest = 0, highest = 0;
    hx_quant_limits(quant, &lowest, &highest);
    return (hx_range){(float)(lowest - quant->zero_point) * quant->scales[0],
                      (float)(highest - quant->zero_point) * quant->scales[0]};
}

void hx_histogram_add(hx_histogram *histogram, const float *numbers, size_t count, double weight) {
    float lowest = histogram->range.lowest, bins_per_unit = HX_HISTOGRAM_BINS / hx_range_span(histogram->range);
    for (size_t start = 0; start < count; start += CHUNK) {
        size_t length = HX_MIN(count - start, CHUNK);
        int32_t bins[CHUNK], kept[CHUNK];
#pragma omp simd
        for (size_t i = 0; i < length; i++) {
            float position = (numbers[start + i] - lowest) * bins_per_unit;
            position = position > 0 ? position : 0;
            bins[i] = (int32_t)(position < HX_HISTOGRAM_BINS - 1 ? position : HX_HISTOGRAM_BINS - 1);
        }
        size_t kept_count = 0;
        for (size_t i = 0; i < length; i++) {
            kept[kept_count] = bins[i];
            kept_count += numbers[start + i] != 0;
        }
        for (size_t i = 0; i < kept_count; i++) histogram->weights[kept[i]] += weight;
    }
}

static float bin_edge(const hx_histogram *histogram, int edge) {
    if (edge == HX_HISTOGRAM_BINS) return histogram->range.highest;
    return histogram->range.lowest + hx_range_span(histogram->range) * (float)edge / HX_HISTOGRAM_BINS;
}

static double total_weight(const hx_histogram *histogram) {
    double total = 0;
    for (int bin = 0; bin < HX_HISTOGRAM_BINS; bin++) total += histogram->weights[bin];
    return total;
}

/* The weight of the bin that is `depth` bins from the top or the bottom of the histogram. */
static double weight_at_depth(const hx_histogram *histogram, bool from_top, int depth) {
    return histogram->weights[from_top ? HX_HISTOGRAM_BINS - 1 - depth : depth];
}

static int percentile_depth(const hx_histogram *histogram, bool from_top) {
    double allowed = total_weight(histogram) * PERCENTILE_TAIL;
    int depth = 0;
    while (depth < HX_HISTOGRAM_BINS - 1 && (allowed -= weight_at_depth(histogram, from_top, depth)) >= 0) depth++;
    return depth;
}

/* How many bins to clip from one end for the least total error, given that `other_depth` are clipped from the other.
 * Clipping a bin makes the rounding step finer for all numbers, but each clipped number adds its squared distance from
 * the new end. Distances are measured in bins. */
static int least_error_depth(const hx_histogram *histogram, bool from_top, int other_depth) {
    double end = from_top ? histogram->range.highest : -histogram->range.lowest;
    int deepest = (int)(end / hx_range_span(histogram->range) * HX_HISTOGRAM_BINS);
    double total = total_weight(histogram), outside = 0, distance = 0, clipping = 0, least = INFINITY;
    int best = 0;
    for (int depth = 0; depth <= deepest && depth + other_depth < HX_HISTOGRAM_BINS; depth++) {
        double step = (HX_HISTOGRAM_BINS - depth - other_depth) / 255.0;
        double error = histogram->clipping_cost * clipping + total * step * step / 12;
        if (error < least) {
            least = error;
            best = depth;
        }
        double next = weight_at_depth(histogram, from_top, depth);
        clipping += 2 * distance + outside + next / 3;
        distance += outside + next / 2;
        outside += next;
    }
    return best;
}

hx_range hx_histogram_choose(const hx_histogram *histogram, hx_range_method method) {
    if (method == HX_RANGE_MINMAX || total_weight(histogram) == 0) return histogram->range;
    int bottom = 0, top = 0;
    if (method == HX_RANGE_PERCENTILE) {
        bottom = percentile_depth(histogram, false);
        top = percentile_depth(histogram, true);
    } else {
        for (int round = 0; round < 3; round++) {
            top = least_error_depth(histogram, true, bottom);
            bottom = least_error_depth(histogram, false, top);
        }
    }
    return hx_range_with_zero((hx_range){bin_edge(histogram, bottom), bin_edge(histogram, HX_HISTOGRAM_BINS - top)});
}
