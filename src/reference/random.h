/* The generator behind RANDOM nodes and the trainer's dropout. */
#ifndef HX_REFERENCE_RANDOM_H
#define HX_REFERENCE_RANDOM_H

#include "ir/random.h"

/* Fills `out` with multiples of 2^-24, uniform in [0, 1). Each number depends only on the state, `draw` and its index.
 * Users store seeds, so these numbers must never change. */
void hx_fill_uniform(float *out, size_t count, hx_random_state state, uint64_t draw);

#endif
