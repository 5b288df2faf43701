/* Winograd's convolution. A patch of the input and a filter are both transformed into points. Multiplying those point
 * by point, and transforming the products back, gives a tile of outputs with fewer multiplies than a direct sum.
 *
 * A square tile is F(4x4, 3x3), with 36 points. A line tile has 8 points, and gives 9 - n outputs from n taps. */
#ifndef HX_CPU_KERNELS_F32_WINOGRAD_H
#define HX_CPU_KERNELS_F32_WINOGRAD_H

#include "cpu/kernels/f32/kernels.h"

enum {
    HX_SQUARE_SIDE = 6,
    HX_SQUARE_TAPS = 3, /* along each side */
    HX_LINE_POINTS = 8,
    HX_MOST_LINE_TAPS = 6,
    HX_MOST_POINTS = HX_SQUARE_SIDE * HX_SQUARE_SIDE,
    HX_MOST_TILE_TAPS = HX_SQUARE_TAPS * HX_SQUARE_TAPS,
    HX_FEWEST_TILES = 4, /* the kernel multiplies 4, 5 or 6 tiles at once */
    HX_MOST_TILES = 6,
    /* One row of transformed filters, which stays in the first-level cache. Its points' parts are not a power of two
     * apart, so they fall in different sets. */
    HX_FILTER_POINT_FLOATS = 6528
};

/* The vectors of output channels that are computed together. */
#define HX_WINOGRAD_VECTORS(lanes, panel_vectors) ((lanes) == 4 ? (panel_vectors) : 2)

/* Transforms one patch, for a run of at least one vector of channels. */
struct hx_winograd_input {
    bool is_square;
    const float *pixels[HX_MOST_POINTS]; /* row by row */
    int64_t first_channel, channels;
    float *points;
    int64_t point_stride;
};

/* For each point: sums[tile][column] += points[tile][channel] * the transform of the filter [channel][column]. */
struct hx_winograd_product {
    bool is_square, is_first; /* the first product sets the sums */
    /* Each tap's [channel][pitch], or NULL for a tap of zeros. A square's taps are in rows of three. */
    const float *taps[HX_MOST_TILE_TAPS];
    const float *upcoming[HX_MOST_TILE_TAPS]; /* the taps of the next product, to prefetch */
    const float *zeros;                       /* as many as one tap holds */
    int tap_count;
    int64_t channels, pitch;
    int64_t tiles; /* at least HX_FEWEST_TILES, and not 7 */
    const float *points;
    int64_t point_stride, tile_stride;
    float *sums;
    int64_t sum_stride;   /* between points */
    float *filter_points; /* scratch of HX_FILTER_POINT_FLOATS */
};

/* out = clamp(bias + addend + tile), for the first `rows` x `columns` pixels of one tile. */
struct hx_winograd_output {
    bool is_square;
    int line_outputs; /* of a whole line tile */
    const float *sums;
    int64_t sum_stride;
    int64_t channels, rows, columns;
    int64_t row_step, column_step; /* in pixels */
    int64_t upcoming;              /* how many pixels later a tile starts whose memory is to be prefetched */
    float *out;
    int64_t out_stride;     /* between pixels */
    hx_source_block addend; /* its data may be NULL */
    const float *bias;      /* or NULL */
    hx_bounds bounds;
};

#endif
