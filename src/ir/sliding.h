/* The geometry that convolutions and pools share. A tap is one position in a kernel, in row-major order. */
#ifndef HX_IR_SLIDING_H
#define HX_IR_SLIDING_H

#include "ir/graph.h"

static inline int hx_spatial_rank(const hx_node *node) { return hx_rank(node->in[0]) - 2; }

/* A window sliding over 2 or 3 spatial axes. `anchors` counts its positions, and `pixels` what it slides over. */
typedef struct hx_sliding {
    const hx_window *window;
    int axes;
    const int64_t *kernel;
    const hx_shape *anchor_shape, *pixel_shape; /* whole, with the batch and the channels */
    int64_t taps, anchors, pixels;
} hx_sliding;

hx_sliding hx_sliding_of(const hx_node *node);
/* The pixel under a tap of the window at an anchor, all as flat positions; -1 in the padding. */
int64_t hx_sliding_pixel(const hx_sliding *sliding, int64_t anchor, int64_t tap);

#endif
