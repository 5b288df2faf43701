/* The geometry of convolutions and pools, for float and integer steps alike. A tap is one position in the kernel. */
#ifndef HX_CPU_STEPS_WINDOW_H
#define HX_CPU_STEPS_WINDOW_H

#include "ir/graph.h"

/* How a window slides along one spatial axis. */
typedef struct hx_cpu_window_axis {
    int64_t length, out_length, kernel, stride, dilation, pad_before;
} hx_cpu_window_axis;

/* A convolution or pool, always with three spatial axes: depth, height and width. A missing axis has length 1. */
typedef struct hx_cpu_window {
    hx_cpu_window_axis axes[HX_MAX_SPATIAL];
    int64_t images, channels, group_channels; /* of the input */
} hx_cpu_window;

hx_cpu_window hx_cpu_window_of(const hx_node *node);
/* True if each output pixel reads only the input pixel at the same position, as in a plain 1x1 convolution. */
bool hx_cpu_window_is_pointwise(const hx_cpu_window *window);

/* The input position that `tap` reads for the output at `position`, or -1 if it falls in the padding. */
static inline int64_t hx_cpu_tap_position(const hx_cpu_window_axis *axis, int64_t position, int64_t tap) {
    int64_t at = position * axis->stride + tap * axis->dilation - axis->pad_before;
    return at >= 0 && at < axis->length ? at : -1;
}

/* For the output at `position`, finds the range of taps that fall inside the input and not in the padding. */
void hx_cpu_taps_inside(const hx_cpu_window_axis *axis, int64_t position, int64_t *out_first, int64_t *out_end);

/* In a transposed convolution, a tap reaches only the outputs at p * stride + phase, and reads the input at p + shift.
 * Returns the shift, which never rises from one tap to the next. */
int64_t hx_cpu_transposed_shift(const hx_cpu_window_axis *axis, int64_t tap, int64_t *out_phase);

/* False if a loop over the phases would mostly find nothing to do. That is so if a stride is far longer than the
 * tensors, or if a transposed convolution's kernel is far larger than its input. */
bool hx_cpu_has_few_phases(const hx_node *node);

/* How many input positions lie under the windows of `count` neighbouring outputs, padding included. */
static inline int64_t hx_cpu_window_span(const hx_cpu_window_axis *axis, int64_t count) {
    return (count - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
}

#endif
