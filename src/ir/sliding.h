/* The geometry that convolutions and pools share. A tap is one position in a kernel, in row-major order. */
#ifndef HX_IR_SLIDING_H
#define HX_IR_SLIDING_H

#include "ir/graph.h"

static inline int hx_spatial_rank(const hx_node *node) { return hx_rank(node->in[0]) - 2; }

/* A window sliding over 2 or 3 spatial axes. An anchor is one position of the window; a pixel is one position under
 * it. */
typedef struct hx_sliding {
    const hx_window *window;
    int axes;
    const int64_t *kernel;
    const hx_shape *anchor_shape, *pixel_shape; /* full shapes, including the batch and channel axes */
    int64_t taps, anchors, pixels;
} hx_sliding;

hx_sliding hx_sliding_of(const hx_node *node);
/* A CONV_WEIGHT_GRADIENT or MAX_POOL_GRADIENT as a pool of the same geometry, for functions such as hx_sliding_of. */
static inline hx_node hx_as_pool(const hx_node *gradient) {
    return (hx_node){.input_count = 1, .in = gradient->in, .out = gradient->in + 1, .attr = gradient->attr};
}
/* The pixel under `tap` when the window is at `anchor`, or -1 in the padding. All three are row-major indices. */
int64_t hx_sliding_pixel(const hx_sliding *sliding, int64_t anchor, int64_t tap);

#endif
