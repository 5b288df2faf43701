#include "quantize/range.h"
#include "quantize/weights.h"

#define SMALLEST_WEIGHT_SCALE 1e-20f

hx_weight_matrix hx_weight_matrix_of(const hx_node *layer) {
    const hx_value *weight = layer->in[1];
    int64_t rows = hx_dim(weight, 0), inputs = hx_dim(weight, -1), columns = hx_count(weight) / rows;
    int64_t groups = layer->op == HX_OP_LINEAR ? 1 : layer->attr.window.groups;
    return (hx_weight_matrix){weight->data, rows, columns, columns / inputs, inputs, rows / groups};
}

static float error_at_4_bits(const float *weights, int64_t count, float scale) {
    float total = 0, inverse = 1 / scale;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < count; i++) {
        float error = weights[i] - hx_nearest_level(weights[i] * inverse, -8, 7) * scale;
        total += error * error;
    }
    return total;
}

/* Tries the scales `fewest * unit` to `most * unit`, and returns the multiple with the least 4-bit rounding error. */
static int best_multiple(const float *weights, int64_t count, float unit, int fewest, int most) {
    int best = most;
    float least = INFINITY;
    for (int multiple = most; multiple >= fewest; multiple--) {
        float error = error_at_4_bits(weights, count, unit * (float)multiple);
        if (error < least) {
            least = error;
            best = multiple;
        }
    }
    return best;
}

static float scale_at_4_bits(const float *weights, int64_t count) {
    hx_range range = hx_range_of(weights, (size_t)count);
    return fmaxf(range.lowest / -8, range.highest / 7);
}

static float choose_block_scales(const float *row, int64_t count, int64_t block, float smallest, float *scales) {
    float unit = fmaxf(scale_at_4_bits(row, count) / HX_BLOCK_STEPS, smallest);
    int64_t widest = 0;
    for (int64_t i = 0; i < count / block; i++) {
        const float *weights = row + i * block;
        int covering = (int)hx_clip(ceilf(scale_at_4_bits(weights, block) / unit), (hx_range){1, HX_BLOCK_STEPS});
        scales[i] = unit * (float)best_multiple(weights, block, unit, HX_MAX(covering - 3, 1), covering);
        if (scales[i] > scales[widest]) widest = i;
    }
    /* The channel's scale is not stored. Readers take it as a sixteenth of the largest block scale, so make that
     * true. */
    scales[widest] = unit * HX_BLOCK_STEPS;
    return unit;
}

float hx_choose_row_scales(const float *row, int64_t count, int64_t block, int bits, float smallest, float *scales) {
    smallest = fmaxf(smallest, SMALLEST_WEIGHT_SCALE);
    if (block < count) return choose_block_scales(row, count, block, smallest, scales);
    if (bits == 8) return scales[0] = fmaxf(hx_range_peak(hx_range_of(row, (size_t)count)) / 127, smallest);
    float unit = fmaxf(scale_at_4_bits(row, count), smallest) / 20;
    return scales[0] = fmaxf(unit * (float)best_multiple(row, count, unit, 8, 20), smallest);
}
