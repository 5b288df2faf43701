#include "cpu/steps/f32/lines.h"

#define MOST_CHANNELS 4
#define FEWEST_PIXELS 12  /* the narrowest output row for which lines are copied */
#define MOST_FLOATS 16384 /* the largest size of the copied lines */

bool hx_cpu_describe_lines(const hx_cpu_window *window, const hx_cpu_view *image, int rank, int64_t most_pixels,
                           hx_cpu_lines *lines) {
    const hx_cpu_window_axis *height = &window->axes[1], *width = &window->axes[2];
    int64_t channels = window->channels;
    if (channels > MOST_CHANNELS || window->group_channels != channels || width->out_length < FEWEST_PIXELS)
        return false;
    const int64_t *strides = image->strides + rank - 4; /* from the depth's on, if there is one */
    bool is_planar = strides[2] == 1;
    if (!is_planar && (strides[2] != channels || strides[3] != 1)) return false;
    *lines = (hx_cpu_lines){
        .image_stride = image->strides[0],
        .frame_stride = strides[0],
        .line_stride = strides[1],
        .plane_stride = strides[3],
        .planes = is_planar ? channels : 1,
        .pixel_floats = is_planar ? 1 : channels,
    };
    lines->pitch =
        hx_aligned_floats(hx_cpu_window_span(width, HX_MIN(most_pixels, width->out_length)) * lines->pixel_floats);
    return lines->pitch <= MOST_FLOATS / lines->planes / height->kernel / window->axes[0].kernel;
}

void hx_cpu_make_line_offsets(hx_cpu_planner *planner, const hx_cpu_window *window, hx_cpu_lines *lines) {
    const hx_cpu_window_axis *width = &window->axes[2];
    const int64_t count = window->axes[0].kernel * window->axes[1].kernel;
    int64_t channels = window->channels, depth = count * width->kernel * channels;
    int64_t channel_stride = lines->planes > 1 ? count * lines->pitch : 1;
    int32_t *offsets = hx_cpu_plan_memory(planner, depth, sizeof *offsets);
    for (int64_t step = 0; offsets && step < depth; step++) {
        int64_t y = step / channels / width->kernel, x = step / channels % width->kernel;
        offsets[step] =
            (int32_t)(y * lines->pitch + x * width->dilation * lines->pixel_floats + step % channels * channel_stride);
    }
    lines->offsets = offsets;
}

hx_source_block hx_cpu_copy_lines(const hx_float_kernels *kernels, const hx_cpu_window *window,
                                  const hx_cpu_lines *lines, const float *images, int64_t first_pixel, int64_t pixels,
                                  float *copy) {
    const hx_cpu_window_axis *height = &window->axes[1], *width = &window->axes[2];
    int64_t row = first_pixel / width->out_length, y = row % height->out_length, first_tap, end_tap;
    hx_cpu_taps_inside(height, y, &first_tap, &end_tap);
    int64_t start = first_pixel % width->out_length * width->stride - width->pad_before,
            span = hx_cpu_window_span(width, pixels);
    int64_t first = HX_MAX(start, 0), end = HX_MIN(start + span, width->length);
    const hx_cpu_window_axis *depth = &window->axes[0];
    int64_t frame = row / height->out_length, z = frame % depth->out_length, first_frame, end_frame;
    hx_cpu_taps_inside(depth, z, &first_frame, &end_frame);
    if (end - first < span || end_tap - first_tap < height->kernel || end_frame - first_frame < depth->kernel)
        kernels->copy(&(hx_block){copy, 0, 1, hx_cpu_line_floats(window, lines)}, &(hx_source_block){0});
    int64_t top = y * height->stride + first_tap * height->dilation - height->pad_before;
    int64_t corner =
        frame / depth->out_length * lines->image_stride + top * lines->line_stride + first * lines->pixel_floats;
    for (int64_t plane = 0; plane < lines->planes && first < end && first_tap < end_tap; plane++) {
        for (int64_t tap = first_frame; tap < end_frame; tap++) {
            int64_t line = (plane * depth->kernel + tap) * height->kernel + first_tap;
            int64_t from =
                corner + plane * lines->plane_stride + hx_cpu_tap_position(depth, z, tap) * lines->frame_stride;
            kernels->copy(&(hx_block){copy + line * lines->pitch + (first - start) * lines->pixel_floats, lines->pitch,
                                      end_tap - first_tap, (end - first) * lines->pixel_floats},
                          &(hx_source_block){images + from, lines->line_stride * height->dilation});
        }
    }
    return (hx_source_block){copy, width->stride * lines->pixel_floats};
}
