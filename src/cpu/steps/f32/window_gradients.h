/* Shared by the steps for the gradients of a convolution's weight and of a max pool. An anchor is one position of the
 * window, and so one pixel of the result's gradient, g. A line is one row of anchors, counted through all images. */
#ifndef HX_CPU_STEPS_F32_WINDOW_GRADIENTS_H
#define HX_CPU_STEPS_F32_WINDOW_GRADIENTS_H

#include "cpu/steps/f32/common.h"
#include "cpu/steps/window.h"

typedef struct hx_window_gradient {
    const hx_float_kernels *kernels;
    hx_cpu_window window;
    int64_t lines, taps, outputs; /* `outputs` counts the channels of g */
    hx_cpu_slot x, g, maxima, out;
} hx_window_gradient;

/* Describes the node and declares its reads. */
void hx_take_window_gradient(hx_cpu_planner *planner, const hx_node *node, hx_window_gradient *gradient);

/* The anchors of one line at which one tap is inside the input. Their pixels are a stride apart. */
typedef struct hx_tap_run {
    int64_t first, count; /* within the line; the count may be 0 or less */
    int64_t pixel;        /* under the first, counted through all the images */
} hx_tap_run;

hx_tap_run hx_tap_run_of(const hx_cpu_window *window, int64_t line, int64_t tap);

/* One unit of a weight gradient: some output channels, some columns of their filters, summed over some lines. */
typedef struct hx_filter_part {
    const hx_window_gradient *gradient;
    const float *x, *g; /* from the group's first channel, and from the part's first output channel */
    int64_t first_line, end_line, column;
    hx_block out;
    float *scratch;
} hx_filter_part;

/* A 3x3 filter's gradient by Winograd. A part is then a range of input channels, at all nine taps, of up to
 * HX_WINOGRAD_PART_SIDE rows and columns. hx_sum_by_winograd returns false if it meets infinity or NaN. */
#define HX_WINOGRAD_PART_SIDE 64
bool hx_gradient_suits_winograd(const hx_window_gradient *gradient);
size_t hx_winograd_gradient_scratch_bytes(void);
bool hx_sum_by_winograd(const hx_filter_part *part);

#endif
