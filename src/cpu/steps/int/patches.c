#include "cpu/steps/int/patches.h"

hx_patches hx_patches_plan(hx_cpu_planner *planner, const hx_node *convolution) {
    const hx_value *x = convolution->in[0];
    hx_coding coding = hx_coding_of(x);
    hx_cpu_window window = hx_cpu_window_of(convolution);
    hx_patches patches = {window.axes[0], window.axes[1], window.axes[2], window.channels * coding.size,
                          window.group_channels * coding.size};
    if (hx_cpu_window_is_pointwise(&window)) return patches;

    size_t count = (size_t)(patches.width.kernel * window.group_channels);
    uint8_t *padding = hx_cpu_plan_memory(planner, count, (size_t)coding.size);
    for (size_t i = 0; padding && i < count; i++) hx_store_int(x->type.dtype, padding, i, coding.zero_point);
    patches.padding = padding;
    return patches;
}

/* One row of the kernel, for some output pixels of one row. */
typedef struct strip {
    const hx_patches *patches;
    const hx_integer_kernels *kernels;
    const uint8_t *line; /* of the input */
    uint8_t *out;        /* for pixel `first` and the row's first tap */
    int64_t out_stride, first;
} strip;

/* Copies `taps` neighbouring taps for the pixels from `begin` up to `end`, out of the input or else the padding. */
static void copy_taps(const strip *s, int64_t begin, int64_t end, int64_t tap, int64_t taps, bool inside) {
    if (begin >= end) return;
    const hx_patches *p = s->patches;
    int64_t x = begin * p->width.stride + tap * p->width.dilation - p->width.pad_before;
    s->kernels->copy(&(hx_byte_rows){.out = s->out + (begin - s->first) * s->out_stride + tap * p->tap_bytes,
                                     .x = inside ? s->line + x * p->pixel_bytes : p->padding,
                                     .out_stride = s->out_stride,
                                     .x_stride = inside && end - begin > 1 ? p->width.stride * p->pixel_bytes : 0,
                                     .rows = end - begin,
                                     .columns = taps * p->tap_bytes});
}

/* The first output pixel, from `begin` to `end`, whose tap lies at `x` or beyond. */
static int64_t first_reaching(const hx_cpu_sweep *axis, int64_t tap, int64_t x, int64_t begin, int64_t end) {
    int64_t distance = x + axis->pad_before - tap * axis->dilation;
    return distance <= begin * axis->stride ? begin : HX_MIN(hx_ceil_div(distance, axis->stride), end);
}

static void copy_tap_by_tap(const strip *s, int64_t begin, int64_t end) {
    const hx_cpu_sweep *axis = &s->patches->width;
    for (int64_t tap = 0; begin < end && tap < axis->kernel; tap++) {
        int64_t enters = first_reaching(axis, tap, 0, begin, end);
        int64_t leaves = first_reaching(axis, tap, axis->length, begin, end);
        copy_taps(s, begin, enters, tap, 1, false);
        copy_taps(s, enters, leaves, tap, 1, true);
        copy_taps(s, leaves, end, tap, 1, false);
    }
}

static void copy_strip(const strip *s, int64_t end) {
    const hx_patches *p = s->patches;
    if (p->width.dilation != 1 || p->tap_bytes != p->pixel_bytes) {
        copy_tap_by_tap(s, s->first, end);
        return;
    }
    /* Away from the edges, a row's taps are one run. */
    int64_t enters = first_reaching(&p->width, 0, 0, s->first, end);
    int64_t leaves = first_reaching(&p->width, p->width.kernel - 1, p->width.length, enters, end);
    copy_tap_by_tap(s, s->first, enters);
    copy_taps(s, enters, leaves, 0, p->width.kernel, true);
    copy_tap_by_tap(s, leaves, end);
}

void hx_patches_gather(const hx_patches *patches, const hx_integer_kernels *kernels, const hx_byte_rows *rows,
                       int64_t first) {
    const hx_cpu_sweep *depth = &patches->depth, *height = &patches->height, *width = &patches->width;
    for (int64_t done = 0; done < rows->rows;) {
        int64_t line = (first + done) / width->out_length, plane = line / height->out_length;
        strip s = {patches,
                   kernels,
                   NULL,
                   rows->out + done * rows->out_stride,
                   rows->out_stride,
                   (first + done) % width->out_length};
        int64_t end = HX_MIN(width->out_length, s.first + rows->rows - done);
        for (int64_t tap_z = 0; tap_z < depth->kernel; tap_z++) {
            int64_t z = hx_cpu_tap_position(depth, plane % depth->out_length, tap_z), image = plane / depth->out_length;
            for (int64_t tap_y = 0; tap_y < height->kernel; tap_y++, s.out += width->kernel * patches->tap_bytes) {
                int64_t y = hx_cpu_tap_position(height, line % height->out_length, tap_y);
                if (z < 0 || y < 0) {
                    copy_taps(&s, s.first, end, 0, width->kernel, false);
                    continue;
                }
                s.line =
                    rows->x + ((image * depth->length + z) * height->length + y) * width->length * patches->pixel_bytes;
                copy_strip(&s, end);
            }
        }
        done += end - s.first;
    }
}
