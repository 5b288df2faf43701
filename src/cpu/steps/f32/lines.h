/* The left matrix of a convolution on an image of a few channels. */
#ifndef HX_CPU_STEPS_F32_LINES_H
#define HX_CPU_STEPS_F32_LINES_H

#include "cpu/steps/f32/common.h"
#include "cpu/steps/window.h"

/* With only a few channels, as in an RGB image, patches are too short to gather efficiently. Instead, the input lines
 * under a run of output pixels are copied with their padding, and `offsets` locates each element of a patch in that
 * copy. The channels may be interleaved or planar, so PyTorch's NCHW input needs no transpose. */
typedef struct hx_cpu_lines {
    int64_t image_stride, frame_stride, line_stride, plane_stride; /* in the input; a frame is a step in depth */
    int64_t planes, pixel_floats; /* (channels, 1) if planar; (1, channels) if interleaved */
    int64_t pitch;                /* between lines in the copy */
    const int32_t *offsets;
} hx_cpu_lines;

/* The size of the copy, which is [plane][tap in depth][tap in height][pitch]. */
static inline int64_t hx_cpu_line_floats(const hx_cpu_window *window, const hx_cpu_lines *lines) {
    return lines->planes * window->axes[0].kernel * window->axes[1].kernel * lines->pitch;
}

/* Fills in all of `lines` but `offsets`, for runs of up to `most_pixels`. False if the window or layout does not
 * suit. */
bool hx_cpu_describe_lines(const hx_cpu_window *window, const hx_cpu_view *image, int rank, int64_t most_pixels,
                           hx_cpu_lines *lines);
void hx_cpu_make_line_offsets(hx_cpu_planner *planner, const hx_cpu_window *window, hx_cpu_lines *lines);
/* Copies the lines under `pixels` pixels of one output row. Returns the left matrix to use with lines->offsets. */
hx_source_block hx_cpu_copy_lines(const hx_float_kernels *kernels, const hx_cpu_window *window,
                                  const hx_cpu_lines *lines, const float *images, int64_t first_pixel, int64_t pixels,
                                  float *copy);

#endif
