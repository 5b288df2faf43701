/* Depthwise convolutions and pools, where a vector holds neighbouring channels. */
#ifndef HX_CPU_KERNELS_F32_WINDOW_H
#define HX_CPU_KERNELS_F32_WINDOW_H

#include "cpu/kernels/f32/kernels.h"

typedef enum hx_window_op { HX_WINDOW_CONVOLVE, HX_WINDOW_MAX, HX_WINDOW_SUM } hx_window_op;

/* An input row under the window. */
typedef struct hx_window_line {
    const float *pixels;
    const float *weights; /* [kernel][channels] */
    int64_t position;     /* of its first pixel in the image */
} hx_window_line;

/* One output row, or a part of one. In `out`, each row is a pixel and each column a channel. */
struct hx_window_row {
    hx_window_op op;
    hx_block out;
    const hx_window_line *lines;                  /* those in the padding are left out */
    int64_t line_count;                           /* may be 0 */
    int64_t offset, width, pixel_stride;          /* each line has `width` pixels, starting at `offset` */
    int64_t kernel, stride, dilation, pad_before; /* along the row; the padding may be negative */
    const float *bias;                            /* or NULL */
    hx_bounds bounds;
    int64_t *positions; /* optional, and dense: gets the position of each maximum, which must fit 32 bits */
};

#endif
