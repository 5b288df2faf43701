#include "cpu/steps/patches.h"

/* A range of patch-matrix columns for neighbouring pixels. Each pixel's part is contiguous in one input line. */
typedef struct stretch {
    char *out;
    int64_t pixels, length;
    bool spans_taps;
    const char *line;    /* NULL if the whole line is padding */
    int64_t line_length; /* in elements, as are `length`, `start` and `step` */
    int64_t start, step; /* where the first pixel's stretch starts in the line, and the distance to the next pixel's */
} stretch;

/* Fills the columns from `first` up to `end` for `count` pixels, from the input line or with padding. */
static inline void fill(const hx_cpu_patches *p, const stretch *s, int64_t pixel, int64_t count, int64_t first,
                        int64_t end, bool pads) {
    if (count == 0) return;
    int64_t size = p->element_size;
    void *to = s->out + (pixel * p->out_stride + first) * size;
    const void *from = pads ? p->padding : (const void *)(s->line + (s->start + pixel * s->step + first) * size);
    if (p->floats) {
        p->floats->copy(&(hx_block){to, p->out_stride, count, end - first}, &(hx_source_block){from, s->step});
    } else {
        p->integers->copy(&(hx_byte_rows){to, from, .out_stride = p->out_stride * size,
                                          .x_stride = pads ? 0 : s->step * size, .rows = count,
                                          .columns = (end - first) * size});
    }
}

/* Copies the part of a pixel's stretch that lies inside the line. */
static void copy_edge(const hx_cpu_patches *p, const stretch *s, int64_t pixel) {
    int64_t start = s->start + pixel * s->step;
    int64_t first = HX_MAX(-start, 0), end = HX_MIN(s->line_length - start, s->length);
    if (first < end) fill(p, s, pixel, 1, first, end, false);
}

static bool gather_stretch(const hx_cpu_patches *p, const stretch *s) {
    if (!s->line) {
        fill(p, s, 0, s->pixels, 0, s->length, true);
        return false;
    }
    int64_t first = 0, end = s->pixels; /* the range of pixels that need no padding */
    while (first < end && s->start + first * s->step < 0) first++;
    while (first < end && s->start + (end - 1) * s->step + s->length > s->line_length) end--;
    fill(p, s, 0, first, 0, s->length, true);
    fill(p, s, first, end - first, 0, s->length, false);
    fill(p, s, end, s->pixels - end, 0, s->length, true);
    if (s->spans_taps) { /* a single tap is either all inside or all padding */
        for (int64_t pixel = 0; pixel < first; pixel++) copy_edge(p, s, pixel);
        for (int64_t pixel = end; pixel < s->pixels; pixel++) copy_edge(p, s, pixel);
    }
    return s->start < s->line_length && s->start + (s->pixels - 1) * s->step + s->length > 0;
}

/* Gathers `pixels` patches of one output row, from `x` on. Rows are counted through all the images. */
static bool gather_in_row(const hx_cpu_patches *p, int64_t row, int64_t x, int64_t pixels, char *out) {
    const hx_cpu_window *window = p->window;
    const hx_cpu_window_axis *depth = &window->axes[0], *height = &window->axes[1], *width = &window->axes[2];
    int64_t y = row % height->out_length, z = row / height->out_length % depth->out_length;
    int64_t first_plane = row / height->out_length / depth->out_length * depth->length;
    stretch s = {
        .pixels = pixels, .line_length = width->length * window->channels, .step = width->stride * window->channels};

    bool taps_adjoin = width->dilation == 1 && window->group_channels == window->channels;
    s.spans_taps = taps_adjoin;
    int64_t per_line = taps_adjoin ? 1 : width->kernel,
            length = window->group_channels * (taps_adjoin ? width->kernel : 1);
    int64_t skipped = p->first_column % length, index = p->first_column / length;
    int64_t tap_x = index % per_line, tap_y = index / per_line % height->kernel,
            tap_z = index / per_line / height->kernel;
    bool has_input = false;
    for (int64_t done = 0; done < p->columns; done += s.length, skipped = 0) {
        int64_t in_z = hx_cpu_tap_position(depth, z, tap_z), in_y = hx_cpu_tap_position(height, y, tap_y);
        int64_t line = (first_plane + in_z) * height->length + in_y;
        s.out = out + done * p->element_size;
        s.length = HX_MIN(length - skipped, p->columns - done);
        s.line = in_z < 0 || in_y < 0 ? NULL : (const char *)p->image + line * s.line_length * p->element_size;
        s.start = (x * width->stride + tap_x * width->dilation - width->pad_before) * window->channels + skipped;
        has_input |= gather_stretch(p, &s);
        if (++tap_x < per_line) continue;
        tap_x = 0;
        if (++tap_y < height->kernel) continue;
        tap_y = 0;
        tap_z++;
    }
    return has_input;
}

bool hx_cpu_gather_patches(const hx_cpu_patches *p) {
    int64_t width = p->window->axes[2].out_length, row = p->first_row / width, x = p->first_row % width;
    bool has_input = false;
    for (int64_t done = 0, pixels; done < p->rows; done += pixels, row++, x = 0) {
        pixels = HX_MIN(width - x, p->rows - done);
        has_input |= gather_in_row(p, row, x, pixels, (char *)p->out + done * p->out_stride * p->element_size);
    }
    return has_input;
}
