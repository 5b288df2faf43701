/* Windows over planes: each channel is a padded plane of its own, and a vector holds neighbouring positions. */
#ifndef HX_CPU_KERNELS_F32_PLANAR_H
#define HX_CPU_KERNELS_F32_PLANAR_H

#include "cpu/kernels/f32/kernels.h"

/* multiply_planes has no tails. It reads and writes up to this many vectors beyond the last position. */
#define HX_PLANAR_SLACK 8
#define HX_PLANAR_ROWS 4 /* output channels that are computed together */

/* The vectors of positions that are computed together, for this many output channels. */
#define HX_PLANAR_VECTORS(rows) ((rows) == 1 ? HX_PLANAR_SLACK : (rows) == HX_PLANAR_ROWS ? 3 : 4)

typedef struct hx_planar_term {
    int32_t offset, weight; /* in the planes, and in an output channel's weights */
} hx_planar_term;

/* out[channel][i] = clamp(bias[channel] + the sum over the terms of weights[channel][weight] * planes[offset + i]).
 * With no weights, `out` has one row, which gets the maximum over the terms. */
struct hx_planar_product {
    hx_block out;
    const float *planes;
    const hx_planar_term *terms;
    int64_t term_count; /* may be 0 */
    hx_source_block weights;
    hx_source_block bias; /* one column; its data may be NULL */
    hx_bounds bounds;
};

/* Copies a matrix, where the elements of a row lie `out_step` and `in_step` apart. */
struct hx_spaced_copy {
    hx_block out;
    hx_source_block in;
    int64_t out_step, in_step;
};

#endif
