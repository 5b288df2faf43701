/* Chooses the next token from a row of logits, with temperature, top-k, top-p and min-p as transformers defines them.
 *
 * Nothing is sorted. A choice takes a few vectorized passes over the row, and top-k skips every block of the row that
 * cannot hold a candidate. */
#ifndef HX_GENERATE_SAMPLER_H
#define HX_GENERATE_SAMPLER_H

#include "base/arena.h"
#include "hexcast/generate.h"

typedef struct hx_sampler {
    size_t vocabulary;
    uint64_t seed, draws;
    float *per_block; /* the largest logit, or the sum of the weights, in each block of the row */
    float *best;      /* a heap of the k largest logits */
    int32_t *best_ids;
} hx_sampler;

hx_status hx_sampler_init(hx_sampler *sampler, hx_arena *arena, size_t vocabulary, hx_error *error);
/* A seed of 0 stands for a new one. */
void hx_sampler_seed(hx_sampler *sampler, int seed);

/* Overwrites the logits. `options` has its defaults filled in. Fails unless the largest logit is finite. */
hx_status hx_sample(hx_sampler *sampler, const hx_generate_options *options, float *logits, int32_t *out_token,
                    hx_error *error);

#endif
