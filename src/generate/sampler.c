#include "generate/sampler.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/number.h"

enum { BLOCK = 256, LANES = 16 };

static size_t block_count(size_t count) { return (count + BLOCK - 1) / BLOCK; }
static size_t block_length(size_t count, size_t block) { return HX_MIN(BLOCK, count - block * BLOCK); }

hx_status hx_sampler_init(hx_sampler *sampler, hx_arena *arena, size_t vocabulary, hx_error *error) {
    *sampler = (hx_sampler){vocabulary, .per_block = HX_NEW(arena, float, block_count(vocabulary)),
                            .best = HX_NEW(arena, float, vocabulary), .best_ids = HX_NEW(arena, int32_t, vocabulary)};
    return sampler->per_block && sampler->best && sampler->best_ids ? HX_OK : hx_fail_memory(error);
}

void hx_sampler_seed(hx_sampler *sampler, int seed) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    sampler->seed = seed ? (uint64_t)seed : hx_hash(&now, sizeof now, (uint64_t)getpid());
    sampler->draws = 0;
}

/* From 0 to just under 1. */
static double draw(hx_sampler *sampler) {
    sampler->draws++;
    return (double)(hx_hash(&sampler->draws, sizeof sampler->draws, sampler->seed) >> 11) * 0x1p-53;
}

/* Ignores NaN. This and `sum_above` keep LANES running results, which the compiler holds in vector registers. */
static float largest(const float *values, size_t count) {
    float lanes[LANES], most = -INFINITY;
    for (size_t k = 0; k < LANES; k++) lanes[k] = most;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
#pragma omp simd
        for (size_t k = 0; k < LANES; k++) lanes[k] = HX_MAX(values[i + k], lanes[k]);
    }
    for (; i < count; i++) most = HX_MAX(values[i], most);
    for (size_t k = 0; k < LANES; k++) most = HX_MAX(lanes[k], most);
    return most;
}

static float sum_above(const float *values, size_t count, float floor) {
    float lanes[LANES] = {0}, sum = 0;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
#pragma omp simd
        for (size_t k = 0; k < LANES; k++) lanes[k] += values[i + k] > floor ? values[i + k] : 0;
    }
    for (; i < count; i++) sum += values[i] > floor ? values[i] : 0;
    for (size_t k = 0; k < LANES; k++) sum += lanes[k];
    return sum;
}

/* 2 to the power of x, for x <= 0, to within 4 parts in a million. NaN and anything under -64 give 0. A loop over
 * libm's exp2f would not be vectorized. */
static inline float power_of_two(float x) {
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest whole number in a float's low bits */
    float shifted = x + rounder, f = x - (shifted - rounder), scale;
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&scale, &bits, sizeof scale);
    float series = 1 + f * (0.69314718f + f * (0.24022651f + f * (0.05550411f + f * (0.00961813f + f * 0.00133336f))));
    return x > -64 ? scale * series : 0;
}

/* Turns logits into probabilities that are scaled so that the largest is 1. */
static void weigh(float *values, size_t count, float most, double temperature) {
    float scale = (float)HX_MIN(M_LOG2E / temperature, FLT_MAX);
#pragma omp simd
    for (size_t i = 0; i < count; i++) values[i] = power_of_two((values[i] - most) * scale);
}

/* Sums the weights over `floor`, and leaves each block's share in `per_block`. */
static double sum_blocks(hx_sampler *sampler, const float *weights, size_t count, float floor) {
    double total = 0;
    for (size_t b = 0; b < block_count(count); b++)
        total += sampler->per_block[b] = sum_above(weights + b * BLOCK, block_length(count, b), floor);
    return total;
}

/* Draws among the weights over `floor`, whose sum `sum_blocks` has just given. Rounding cannot make it choose another:
 * it stops at the last of them. */
static size_t draw_above(hx_sampler *sampler, const float *weights, size_t count, float floor, double sum) {
    double rest = draw(sampler) * sum;
    size_t block = 0, chosen = 0;
    for (size_t b = 0; b < block_count(count) && rest >= 0; b++) {
        if (sampler->per_block[b] > 0) block = b;
        rest -= sampler->per_block[b];
    }
    rest += sampler->per_block[block];
    for (size_t i = block * BLOCK; i < block * BLOCK + block_length(count, block); i++) {
        if (weights[i] <= floor) continue;
        chosen = i;
        if ((rest -= weights[i]) < 0) break;
    }
    return chosen;
}

/* Top-p by rejection. A token is in the nucleus if the likelier ones sum to less than top_p. If the drawn one is not,
 * then no less likely token is either, so the next draw is among the likelier ones. Few draws are ever needed. */
static size_t draw_from_nucleus(hx_sampler *sampler, const hx_generate_options *options, const float *weights,
                                size_t count) {
    double sum = sum_blocks(sampler, weights, count, 0), nucleus = options->top_p * sum;
    float floor = options->min_p > 0 ? nextafterf((float)options->min_p, 0) : 0;
    if (floor > 0) sum = sum_blocks(sampler, weights, count, floor);
    for (;;) {
        size_t chosen = draw_above(sampler, weights, count, floor, sum);
        if (options->top_p >= 1) return chosen;
        floor = weights[chosen];
        sum = sum_blocks(sampler, weights, count, floor);
        if (sum < nucleus) return chosen;
    }
}

/* Replaces the smallest of the k best logits, which is at the top of the heap. */
static void replace_smallest(hx_sampler *sampler, size_t k, float logit, int32_t id) {
    float *best = sampler->best;
    size_t at = 0;
    for (size_t child = 1; child < k; at = child, child = 2 * child + 1) {
        child += child + 1 < k && best[child + 1] < best[child];
        if (best[child] >= logit) break;
        best[at] = best[child];
        sampler->best_ids[at] = sampler->best_ids[child];
    }
    best[at] = logit;
    sampler->best_ids[at] = id;
}

/* `per_block` must hold each block's largest logit. */
static void keep_best(hx_sampler *sampler, const float *logits, size_t k) {
    for (size_t i = 0; i < k; i++) sampler->best[i] = -INFINITY;
    for (size_t b = 0; b < block_count(sampler->vocabulary); b++) {
        if (sampler->per_block[b] <= sampler->best[0]) continue;
        for (size_t i = b * BLOCK; i < b * BLOCK + block_length(sampler->vocabulary, b); i++)
            if (logits[i] > sampler->best[0]) replace_smallest(sampler, k, logits[i], (int32_t)i);
    }
}

hx_status hx_sample(hx_sampler *sampler, const hx_generate_options *options, float *logits, int32_t *out_token,
                    hx_error *error) {
    size_t count = sampler->vocabulary;
    for (size_t b = 0; b < block_count(count); b++)
        sampler->per_block[b] = largest(logits + b * BLOCK, block_length(count, b));
    float most = largest(sampler->per_block, block_count(count));
    if (!isfinite(most))
        return hx_fail(error, HX_BAD_INPUT, "the model's logits are not finite, or its settings forbid every token");

    size_t k = options->temperature > 0 ? (size_t)HX_MAX(options->top_k, 0) : 1;
    bool has_top_k = k > 0 && k < count;
    if (has_top_k) keep_best(sampler, logits, k);
    float *candidates = has_top_k ? sampler->best : logits;
    size_t candidate_count = has_top_k ? k : count, chosen = 0;
    if (candidate_count > 1) {
        weigh(candidates, candidate_count, most, options->temperature);
        chosen = draw_from_nucleus(sampler, options, candidates, candidate_count);
    }
    *out_token = has_top_k ? sampler->best_ids[chosen] : (int32_t)chosen;
    return HX_OK;
}
