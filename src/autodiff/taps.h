/* Windows taken apart into taps. A "tap" is one element of the kernel, and an "anchor" is one position of the window.
 */
#ifndef HX_AUTODIFF_TAPS_H
#define HX_AUTODIFF_TAPS_H

#include "autodiff/rules.h"
#include "ir/sliding.h"

static inline int64_t hx_window_reach(const hx_sliding *s, int axis) {
    return (s->kernel[axis] - 1) * s->window->dilation[axis] + 1;
}

static inline int64_t hx_covered_length(const hx_sliding *s, int axis) {
    return (s->anchor_shape->dims[axis + 1] - 1) * s->window->stride[axis] + hx_window_reach(s, axis);
}

/* Adds each tap's gradient in `parts` to the pixels that the tap read, for the axes from `axis` on. */
hx_value *hx_spread_taps(hx_builder *b, const hx_sliding *s, hx_value *const *parts, int64_t count, int axis);

#endif
