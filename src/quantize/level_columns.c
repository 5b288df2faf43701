/* A row's largest weight sets its scale. Scaling each input channel against its column of weights can lower most rows'
 * peaks, and a 16-bit input has bits to spare for that.
 *
 * A layer's noise is the sum of its rows' squared peaks, times the power of its scaled input. With a 16-norm in place
 * of each peak, that is smooth in the factors. Raising a factor adds noise through the peaks and removes some through
 * the power, and each round moves the factor towards where the two balance. */
#include "quantize/level_columns.h"

#include <string.h>

#include "ir/constant.h"
#include "quantize/weights.h"

#define ROUNDS 6
/* The ratio of the two effects goes with the factor's power of -18 at most, so steps of under 2/18 converge. */
#define STEP 0.09f
/* No factor moves further than this, up or down. */
#define MOST_CHANGE 3.0f
/* Each channel's power is raised by this share of the mean, since other data may wake a channel that seemed dead. */
#define POWER_FLOOR 0.2

/* The arrays have an entry for each channel. */
typedef struct balance {
    size_t channels;
    const float *factors;
    float *added, *removed; /* the slopes of the noise by a factor's logarithm, summed over the layers */
    float *peaks;           /* for one layer: each channel's part in its rows' squared peaks */
    float *row;             /* scratch memory for the longest row */
} balance;

/* Shares the row's squared peak among the channels in b->peaks, and returns it. */
static float share_peak(const balance *b, int64_t taps) {
    float peak = 0, total = 0;
    for (float *run = b->row; run < b->row + (size_t)taps * b->channels; run += b->channels) {
#pragma omp simd reduction(max : peak)
        for (size_t k = 0; k < b->channels; k++) {
            run[k] = fabsf(run[k]) * b->factors[k];
            peak = run[k] > peak ? run[k] : peak;
        }
    }
    if (!isnormal(peak * peak)) return 0;
#pragma omp simd reduction(+ : total)
    for (size_t i = 0; i < (size_t)taps * b->channels; i++) {
        float x = b->row[i] / peak + 0.01f; /* the offset keeps the power from being subnormal, which is slow */
        x *= x, x *= x, x *= x;
        total += b->row[i] = x * x;
    }
    float unit = peak * peak / total;
    for (const float *run = b->row; run < b->row + (size_t)taps * b->channels; run += b->channels) {
#pragma omp simd
        for (size_t k = 0; k < b->channels; k++) b->peaks[k] += run[k] * unit;
    }
    return peak * peak;
}

/* Each layer's slopes are relative to its own noise, so that all count equally. */
static void add_slopes(const hx_quantizer *q, const hx_node *layer, const balance *b) {
    hx_weight_matrix w = hx_weight_matrix_of(layer);
    const hx_channel_statistics *input = &hx_notes(q, layer->in[0])->channels;
    double peaks = 0, least = 0, power = 0;
    memset(b->peaks, 0, b->channels * sizeof *b->peaks);
    for (int64_t row = 0; row < w.rows; row++) {
        hx_read_reals(layer->in[1], (size_t)(row * w.columns), (size_t)w.columns, b->row);
        peaks += share_peak(b, w.taps);
    }
    for (size_t k = 0; k < b->channels; k++) least += POWER_FLOOR * input->square_sum[k] / (double)b->channels;
    if (!isnormal(peaks) || !isnormal(least)) return;
    for (size_t k = 0; k < b->channels; k++)
        power += b->row[k] = (float)(input->square_sum[k] / least + 1) / (b->factors[k] * b->factors[k]);
    for (size_t k = 0; k < b->channels; k++) {
        b->added[k] += (float)(b->peaks[k] / peaks);
        b->removed[k] += (float)(b->row[k] / power);
    }
}

bool hx_level_columns(const hx_quantizer *q, const hx_node *const *layers, size_t count, float *factors) {
    size_t channels = (size_t)hx_channel_count(layers[0]->in[0]), longest = 0;
    for (size_t i = 0; i < count; i++) longest = HX_MAX(longest, (size_t)hx_weight_matrix_of(layers[i]).columns);
    float *first = hx_alloc(q->arena.host, 4 * channels + longest, sizeof *first);
    if (!first) return false;
    memcpy(first, factors, channels * sizeof *first);
    balance b = {channels, factors, first + channels, first + 2 * channels, first + 3 * channels, first + 4 * channels};
    for (int round = 0; round < ROUNDS; round++) {
        memset(b.added, 0, channels * sizeof *b.added);
        memset(b.removed, 0, channels * sizeof *b.removed);
        for (size_t i = 0; i < count; i++) add_slopes(q, layers[i], &b);
        for (size_t k = 0; k < channels; k++) {
            if (b.added[k] > 0) factors[k] *= powf(b.removed[k] / b.added[k], STEP);
            factors[k] = hx_clip(factors[k], (hx_range){first[k] / MOST_CHANGE, first[k] * MOST_CHANGE});
        }
    }
    float largest = hx_range_of(factors, channels).highest;
    for (size_t k = 0; k < channels; k++) factors[k] /= largest;
    hx_free(q->arena.host, first);
    return true;
}
