/* A depthwise convolution or a pool. If its tensors are too large for the cache, it is fused with the convolution
 * before it and the 1x1 convolution after it. The three then move down the image together, a strip of rows at a time.
 * The first writes to a ring buffer of input lines, so neither intermediate tensor ever exists whole.
 *
 * A unit is one output row. Each call recomputes the few input lines that it shares with the call above it. */
#include "cpu/steps/f32/gemm.h"

/* Tuned with `make bench` on Zen 5. */
#define LARGE_TENSOR_BYTES (384 * 1024)
#define STRIP_PIXELS 48
#define ROWS_FOR_EACH_SHARED_LINE 12

typedef struct window_stage {
    const hx_node *node;
    hx_window_op op;
    hx_cpu_window shape;
    hx_cpu_view in, bias;
    hx_cpu_slot weights;
    const float *averaging; /* 1 / divisor, indexed by [kernel rows inside the input][output pixel] */
    hx_cpu_epilogue epilogue;
} window_stage;

typedef struct band_step {
    const hx_float_kernels *kernels;
    bool has_before, has_after;
    hx_cpu_gemm before, after;
    window_stage window;
    int64_t strip_rows, ring_lines;
    int64_t ring_offset, strip_offset, gemm_offset; /* in scratch, in floats, after the table of lines */
} band_step;

static int64_t line_floats(const window_stage *window) { return window->shape.axes[2].length * window->shape.channels; }

/* Computes the input lines from `first` up to `end` of one image. */
static void fill_ring(const band_step *band, const hx_cpu_worker *worker, int64_t image, int64_t first, int64_t end) {
    const hx_cpu_window *shape = &band->window.shape;
    float *scratch = worker->scratch;
    for (int64_t line = first, count; line < end; line += count) {
        count = HX_MIN(end - line, band->ring_lines - line % band->ring_lines);
        float *to = scratch + band->ring_offset + line % band->ring_lines * line_floats(&band->window);
        hx_cpu_gemm_part part = {
            .row = (image * shape->axes[1].length + line) * shape->axes[2].length,
            .out = {to, shape->channels, count * shape->axes[2].length, shape->channels},
            .scratch = scratch + band->gemm_offset,
        };
        hx_cpu_run_gemm_part(&band->before, worker, &part);
    }
}

static void slide_row(const band_step *band, const hx_cpu_worker *worker, int64_t image, int64_t y,
                      const hx_block *out) {
    const window_stage *window = &band->window;
    const hx_cpu_window_axis *height = &window->shape.axes[1], *width = &window->shape.axes[2];
    const float *in = band->has_before
                          ? (const float *)worker->scratch + band->ring_offset
                          : hx_cpu_view_floats(worker, &window->in) + image * height->length * line_floats(window);
    const float **lines = worker->scratch;
    int64_t first_tap, end_tap;
    hx_cpu_taps_inside(height, y, &first_tap, &end_tap);
    for (int64_t tap = first_tap; tap < end_tap; tap++) {
        int64_t line = y * height->stride + tap * height->dilation - height->pad_before;
        lines[tap - first_tap] = in + line % band->ring_lines * line_floats(window);
    }
    const float *weights = hx_cpu_address(worker, window->weights);
    band->kernels->window_row(&(hx_window_row){
        .op = window->op,
        .out = *out,
        .lines = lines,
        .line_count = end_tap - first_tap,
        .width = width->length,
        .pixel_stride = window->shape.channels,
        .kernel = width->kernel,
        .stride = width->stride,
        .dilation = width->dilation,
        .pad_before = width->pad_before,
        .weights = weights ? weights + first_tap * width->kernel * out->columns : NULL,
        .bias = hx_cpu_bias_from(&window->bias, worker, 0),
        .bounds = window->epilogue.bounds,
    });
    if (window->averaging) {
        hx_source_block factors = {window->averaging + (end_tap - first_tap) * out->rows, 1, true};
        band->kernels->map_binary(HX_OP_MUL, out, &(hx_source_block){out->data, out->stride}, &factors);
    }
    hx_cpu_finish_block(&window->epilogue, worker, out, (image * height->out_length + y) * out->rows, 0);
}

static void run_strip(const band_step *band, const hx_cpu_worker *worker, int64_t image, int64_t y, int64_t rows) {
    const hx_cpu_window *shape = &band->window.shape;
    int64_t width = shape->axes[2].out_length, first_pixel = (image * shape->axes[1].out_length + y) * width;
    float *scratch = worker->scratch, *strip = scratch + band->strip_offset;
    hx_block out = band->has_after
                       ? (hx_block){strip, shape->channels, width, shape->channels}
                       : hx_cpu_result_block(&band->window.epilogue, worker, first_pixel, 0, width, shape->channels);
    for (int64_t i = 0; i < rows; i++) {
        slide_row(band, worker, image, y + i,
                  &(hx_block){out.data + i * width * out.stride, out.stride, width, out.columns});
    }
    if (!band->has_after) return;
    hx_cpu_gemm_part part = {
        .row = first_pixel,
        .out = hx_cpu_result_block(&band->after.epilogue, worker, first_pixel, 0, rows * width,
                                   band->after.panels.columns),
        .left = strip,
        .scratch = scratch + band->gemm_offset,
    };
    hx_cpu_run_gemm_part(&band->after, worker, &part);
}

static void run_band(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const band_step *band = state;
    const hx_cpu_window_axis *height = &band->window.shape.axes[1];
    for (int64_t row = first, lines_done = 0, rows; row < end; row += rows) {
        int64_t image = row / height->out_length, y = row % height->out_length;
        rows = hx_even_block(HX_MIN(end - row, height->out_length - y), band->strip_rows);
        if (band->has_before) {
            int64_t top = y * height->stride - height->pad_before,
                    bottom = HX_MIN(top + hx_cpu_window_span(height, rows), height->length);
            if (y == 0) lines_done = 0;
            fill_ring(band, worker, image, HX_MAX(top, lines_done), bottom);
            lines_done = HX_MAX(lines_done, bottom);
        }
        run_strip(band, worker, image, y, rows);
    }
}

static bool describe_window(const hx_cpu_planner *planner, const hx_node *node, window_stage *window) {
    if (!node || (node->op != HX_OP_CONV && node->op != HX_OP_MAX_POOL && node->op != HX_OP_AVG_POOL)) return false;
    if (!hx_cpu_is_float_node(node) || hx_rank(node->in[0]) > 4) return false;
    *window = (window_stage){.node = node, .shape = hx_cpu_window_of(node), .in = {.base = node->in[0]}};
    window->op = node->op == HX_OP_CONV       ? HX_WINDOW_CONVOLVE
                 : node->op == HX_OP_MAX_POOL ? HX_WINDOW_MAX
                                              : HX_WINDOW_SUM;
    if (node->op == HX_OP_CONV) {
        bool is_depthwise = window->shape.group_channels == 1 && hx_dim(node->out[0], -1) == window->shape.channels;
        if (!is_depthwise || !hx_is_constant(node->in[1])) return false;
        if (node->input_count > 2) window->bias.base = node->in[2];
    }
    hx_cpu_find_epilogue(planner, node->out[0], node->op == HX_OP_AVG_POOL ? HX_ENDS_PLAIN : HX_ENDS_WITH_BOUNDS,
                         &window->epilogue);
    return true;
}

/* From [channel][tap] to [tap][channel]. */
static void pack_taps(const void *layout, const hx_value *source, void *packed) {
    const hx_cpu_panels *taps = layout;
    taps->kernels->transpose(&(hx_block){packed, taps->columns, taps->depth, taps->columns},
                             &(hx_source_block){source->data, taps->depth});
}

static const float *averaging_table(hx_cpu_planner *planner, const window_stage *window) {
    const hx_cpu_window_axis *height = &window->shape.axes[1], *width = &window->shape.axes[2];
    int64_t most_lines = HX_MIN(height->kernel, height->length);
    float *table = hx_cpu_plan_memory(planner, (most_lines + 1) * width->out_length, sizeof(float));
    for (int64_t x = 0, first, end; table && x < width->out_length; x++) {
        hx_cpu_taps_inside(width, x, &first, &end);
        for (int64_t lines = 0; lines <= most_lines; lines++) {
            int64_t divisor = window->node->attr.window.counts_padding ? height->kernel * width->kernel
                                                                       : HX_MAX(lines * (end - first), 1);
            table[lines * width->out_length + x] = 1 / (float)divisor;
        }
    }
    return table;
}

static void take_window(hx_cpu_planner *planner, window_stage *window, bool is_written) {
    hx_cpu_absorb(planner, window->node);
    hx_cpu_take_epilogue(planner, &window->epilogue, is_written);
    hx_cpu_read_view(planner, &window->in);
    hx_cpu_read_view(planner, &window->bias);
    if (window->op == HX_WINDOW_SUM) window->averaging = averaging_table(planner, window);
    if (window->op != HX_WINDOW_CONVOLVE) return;
    const hx_value *weight = window->node->in[1];
    hx_cpu_panels taps = {hx_cpu_floats(planner), hx_count(weight) / window->shape.channels, window->shape.channels};
    window->weights = hx_cpu_pack(planner, &(hx_cpu_packing){weight, hx_bytes(weight), pack_taps, &taps, sizeof taps});
}

/* The only user of the epilogue's result. NULL unless the result is that user's first operand, and the result's last
 * axis is still the epilogue's columns. */
static const hx_node *next_stage(const hx_cpu_planner *planner, const hx_cpu_epilogue *epilogue) {
    const hx_value *result = epilogue->result;
    const hx_node *user = hx_cpu_only_user(planner, result);
    bool keeps_rows = hx_rank(result) > 0 && hx_dim(result, -1) == epilogue->shape.dims[1];
    return user && user->in[0] == result && keeps_rows ? user : NULL;
}

static bool describe_outer_stage(const hx_cpu_planner *planner, const hx_node *node, hx_cpu_gemm *gemm) {
    return node && hx_cpu_describe_gemm(planner, node, gemm) && gemm->is_packed && hx_shape_count(&gemm->batch) == 1 &&
           hx_cpu_packed_floats(&gemm->panels) <= (64 * 1024);
}

static bool describe_band(const hx_cpu_planner *planner, const hx_node *node, band_step *band) {
    if (!describe_window(planner, node, &band->window)) {
        band->has_before = describe_outer_stage(planner, node, &band->before) &&
                           !hx_cpu_suits_winograd(&band->before) && hx_bytes(node->out[0]) >= LARGE_TENSOR_BYTES &&
                           describe_window(planner, next_stage(planner, &band->before.epilogue), &band->window);
        if (!band->has_before) return false;
    }
    band->has_after = hx_bytes(band->window.node->in[0]) >= LARGE_TENSOR_BYTES &&
                      describe_outer_stage(planner, next_stage(planner, &band->window.epilogue), &band->after) &&
                      band->after.left_kind == HX_LEFT_ROWS;
    return true;
}

static bool suits_band(const hx_cpu_planner *planner, const hx_node *node) {
    return describe_band(planner, node, &(band_step){0});
}

static void plan_band(hx_cpu_planner *planner, const hx_node *node) {
    band_step band = {.kernels = hx_cpu_floats(planner)};
    describe_band(planner, node, &band);
    const hx_cpu_window *shape = &band.window.shape;
    const hx_cpu_window_axis *height = &shape->axes[1], *width = &shape->axes[2];
    double cycles =
        (double)hx_count(band.window.node->out[0]) * (double)(height->kernel * width->kernel) / band.kernels->lanes;
    size_t gemm_bytes = 0;
    if (band.has_before) {
        band.window.in.base = NULL;
        hx_cpu_take_gemm(planner, &band.before, false);
        cycles += hx_cpu_gemm_cycles(&band.before);
        gemm_bytes = hx_cpu_gemm_scratch_bytes(&band.before);
    }
    take_window(planner, &band.window, !band.has_after);
    if (band.has_after) {
        band.after.left.base = NULL;
        hx_cpu_take_gemm(planner, &band.after, true);
        cycles += hx_cpu_gemm_cycles(&band.after);
        gemm_bytes = HX_MAX(gemm_bytes, hx_cpu_gemm_scratch_bytes(&band.after));
    }

    band.strip_rows = HX_MIN(hx_ceil_div(STRIP_PIXELS, width->out_length), height->out_length);
    band.ring_lines =
        band.has_before ? HX_MIN(hx_cpu_window_span(height, band.strip_rows), height->length) : height->length;
    size_t table_bytes = HX_MIN(height->kernel, height->length) * sizeof(float *);
    band.ring_offset = hx_aligned_floats((int64_t)(table_bytes / sizeof(float)));
    band.strip_offset =
        band.ring_offset + (band.has_before ? hx_aligned_floats(band.ring_lines * line_floats(&band.window)) : 0);
    band.gemm_offset = band.strip_offset +
                       (band.has_after ? hx_aligned_floats(band.strip_rows * width->out_length * shape->channels) : 0);
    int64_t shared_lines = band.has_before ? hx_cpu_window_span(height, 1) - height->stride : 0;
    const char *window_name = band.window.op == HX_WINDOW_CONVOLVE ? "depthwise" : "pool";
    HX_ADD_STEP(planner, band.has_before || band.has_after ? "band" : window_name, run_band, &band,
                .units = shape->images * height->out_length,
                .grain = HX_MAX(shared_lines * ROWS_FOR_EACH_SHARED_LINE, band.strip_rows), .cycles = cycles,
                .scratch_bytes = band.gemm_offset * sizeof(float) + gemm_bytes);
}

const hx_cpu_family hx_float_band = {hx_cpu_is_float_node, plan_band, suits_band};
