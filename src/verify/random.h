/* Seeded random numbers, so that a check gives the same verdict every time. */
#ifndef HX_VERIFY_RANDOM_H
#define HX_VERIFY_RANDOM_H

#include <stdint.h>

/* The high half of a 64-bit linear congruential generator, with Knuth's constants. */
static inline uint32_t hx_random_bits(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

/* From 0 to just under 1. */
static inline double hx_random_unit(uint64_t *state) { return hx_random_bits(state) * 0x1p-32; }

#endif
