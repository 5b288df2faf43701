/* An orthogonal map of a tensor's channels that spreads each channel over all of them. It flips signs, applies a
 * Hadamard transform, and ends with one or two reflections. It is never held as a matrix. */
#ifndef HX_QUANTIZE_ROTATION_H
#define HX_QUANTIZE_ROTATION_H

#include "base/arena.h"

typedef struct hx_rotation {
    int64_t size;
    int64_t run;             /* the largest power of two that divides `size`: the length of each Hadamard transform */
    bool centres;            /* a vector's mean is subtracted first, as a layer norm would, and stays zero */
    float *signs;            /* [size], divided by the root of `size` */
    float *mixers;           /* [size / run]: the factors of the Hartley transform that mixes the runs */
    const float *mirrors[2]; /* [size]: each reflection's normal, of unit length or zero */
    int mirror_count;
    float *scratch;
} hx_rotation;

/* The rotation turns `flattened` into numbers of equal size, which have the least range that its length allows. They
 * alternate in sign if the rotation centres, and else are all positive. `seed` picks the signs of the Hadamard
 * transform. NULL when out of memory. */
hx_rotation *hx_rotation_create(hx_arena *arena, int64_t size, bool centres, uint64_t seed, const float *flattened);

/* Rotates each row of a matrix [count][size], or each column of a matrix [size][count], in place. */
void hx_rotate_rows(const hx_rotation *r, float *matrix, int64_t count);
void hx_rotate_columns(const hx_rotation *r, float *matrix, int64_t count);

#endif
