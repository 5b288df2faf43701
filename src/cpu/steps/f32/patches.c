/* The geometry of sliding windows, and the gathering of a convolution's patches. */
#include "cpu/steps/f32/gemm.h"

hx_cpu_window hx_cpu_window_of(const hx_node *node) {
    const hx_value *in = node->in[0];
    const hx_window *attr = &node->attr.window;
    bool has_weight = node->input_count > 1;
    hx_cpu_window window = {.images = hx_dim(in, 0), .channels = hx_dim(in, -1)};
    window.group_channels = has_weight ? hx_dim(node->in[1], -1) : 1;
    int missing = HX_MAX_SPATIAL - (hx_rank(in) - 2);
    for (int axis = 0; axis < HX_MAX_SPATIAL; axis++) {
        int own = axis - missing;
        window.axes[axis] = own < 0 ? (hx_cpu_sweep){1, 1, 1, 1, 1, 0}
                                    : (hx_cpu_sweep){
                                          .length = hx_dim(in, own + 1),
                                          .out_length = hx_dim(node->out[0], own + 1),
                                          .kernel = has_weight ? hx_dim(node->in[1], own + 1) : attr->kernel[own],
                                          .stride = attr->stride[own],
                                          .dilation = attr->dilation[own],
                                          .pad_before = attr->pad_before[own],
                                      };
    }
    return window;
}

bool hx_cpu_window_is_pointwise(const hx_cpu_window *window) {
    for (const hx_cpu_sweep *sweep = window->axes; sweep < window->axes + HX_MAX_SPATIAL; sweep++) {
        if (sweep->kernel != 1 || sweep->stride != 1 || sweep->pad_before || sweep->out_length != sweep->length)
            return false;
    }
    return true;
}

void hx_cpu_taps_inside(const hx_cpu_sweep *sweep, int64_t position, int64_t *out_first, int64_t *out_end) {
    int64_t start = position * sweep->stride - sweep->pad_before, first = 0, end = sweep->kernel;
    while (first < end && start + first * sweep->dilation < 0) first++;
    while (first < end && start + (end - 1) * sweep->dilation >= sweep->length) end--;
    *out_first = first;
    *out_end = end;
}

/* The same stretch of the patches of some neighbouring pixels. In the input each pixel's stretch is contiguous, but
 * for any part that is padding. */
typedef struct stretch {
    hx_block out;
    const float *line;   /* the input row, or NULL if that is all padding */
    int64_t line_length; /* in floats, as are the next two */
    int64_t start, step; /* where the first pixel's stretch lies in the line, and how far on the next one's */
} stretch;

static void copy_pixels(const hx_float_kernels *kernels, const stretch *s, int64_t pixel, int64_t count, int64_t first,
                        int64_t end) {
    hx_block out = {s->out.data + pixel * s->out.stride + first, s->out.stride, count, end - first};
    kernels->copy(&out, &(hx_source_block){s->line + s->start + pixel * s->step + first, s->step});
}

static bool gather_stretch(const hx_float_kernels *kernels, const stretch *s) {
    if (!s->line) {
        kernels->copy(&s->out, &(hx_source_block){0});
        return false;
    }
    int64_t length = s->out.columns, first_whole = 0, end_whole = s->out.rows;
    while (first_whole < end_whole && s->start + first_whole * s->step < 0) first_whole++;
    while (first_whole < end_whole && s->start + (end_whole - 1) * s->step + length > s->line_length) end_whole--;
    for (int64_t pixel = 0; pixel < s->out.rows; pixel++) {
        if (pixel == first_whole && first_whole < end_whole) {
            copy_pixels(kernels, s, pixel, end_whole - first_whole, 0, length);
            pixel = end_whole - 1;
            continue;
        }
        kernels->copy(&(hx_block){s->out.data + pixel * s->out.stride, 0, 1, length}, &(hx_source_block){0});
        int64_t start = s->start + pixel * s->step;
        int64_t first = HX_MAX(-start, 0), end = HX_MIN(s->line_length - start, length);
        if (first < end) copy_pixels(kernels, s, pixel, 1, first, end);
    }
    return s->start < s->line_length && s->start + (s->out.rows - 1) * s->step + length > 0;
}

/* For pixels of one output row, from `x` on. Rows are counted through all the images. */
static bool gather_in_row(const hx_float_kernels *kernels, const hx_cpu_window *window, const float *image, int64_t row,
                          int64_t x, int64_t first_column, const hx_block *out) {
    const hx_cpu_sweep *depth = &window->axes[0], *height = &window->axes[1], *width = &window->axes[2];
    int64_t y = row % height->out_length, z = row / height->out_length % depth->out_length;
    int64_t line_length = width->length * window->channels;
    image += row / height->out_length / depth->out_length * depth->length * height->length * line_length;

    bool taps_adjoin = width->dilation == 1 && window->group_channels == window->channels;
    int64_t per_line = taps_adjoin ? 1 : width->kernel, length = window->group_channels * width->kernel / per_line;
    int64_t skipped = first_column % length, index = first_column / length;
    int64_t tap_x = index % per_line, tap_y = index / per_line % height->kernel,
            tap_z = index / per_line / height->kernel;
    bool has_input = false;
    for (int64_t done = 0; done < out->columns; skipped = 0) {
        int64_t in_z = hx_cpu_tap_position(depth, z, tap_z), in_y = hx_cpu_tap_position(height, y, tap_y);
        stretch s = {
            .out = {out->data + done, out->stride, out->rows, HX_MIN(length - skipped, out->columns - done)},
            .line = in_z < 0 || in_y < 0 ? NULL : image + (in_z * height->length + in_y) * line_length,
            .line_length = line_length,
            .start = (x * width->stride + tap_x * width->dilation - width->pad_before) * window->channels + skipped,
            .step = width->stride * window->channels,
        };
        has_input |= gather_stretch(kernels, &s);
        done += s.out.columns;
        if (++tap_x < per_line) continue;
        tap_x = 0;
        if (++tap_y < height->kernel) continue;
        tap_y = 0;
        tap_z++;
    }
    return has_input;
}

bool hx_cpu_gather_patches(const hx_float_kernels *kernels, const hx_cpu_window *window, const float *image,
                           int64_t first_row, int64_t first_column, const hx_block *out) {
    int64_t width = window->axes[2].out_length, row = first_row / width, x = first_row % width;
    bool has_input = false;
    for (int64_t done = 0; done < out->rows; row++, x = 0) {
        hx_block pixels = {out->data + done * out->stride, out->stride, HX_MIN(width - x, out->rows - done),
                           out->columns};
        has_input |= gather_in_row(kernels, window, image, row, x, first_column, &pixels);
        done += pixels.rows;
    }
    return has_input;
}
