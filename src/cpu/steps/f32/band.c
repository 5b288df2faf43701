/* A depthwise convolution or a pool. If its tensors are too large for the cache, it is fused with the convolution
 * before it and the 1x1 convolution after it. The three then move down the image together, a strip of rows at a time.
 * The first writes to a ring buffer of input lines, so neither intermediate tensor ever exists whole.
 *
 * A unit is one output row, or a part of a long row, as in audio. Each call recomputes the few input lines that it
 * shares with the call above it. A 3-D window takes each of its output planes as an image. */
#include "cpu/kernels/f32/window.h"
#include "cpu/steps/f32/winograd_tiling.h"

/* Tuned with `make bench` on Zen 5. */
#define LARGE_TENSOR_BYTES (384 * 1024)
#define STRIP_PIXELS 48
#define ROWS_FOR_EACH_SHARED_LINE 12
#define FEWEST_WHOLE_ROWS 4 /* fewer rows than this are cut into parts */
#define PART_PIXELS 56

typedef struct window_stage {
    const hx_node *node;
    hx_window_op op;
    hx_cpu_window shape;
    hx_cpu_view in, bias;
    hx_cpu_slot weights, positions;
    const float *averaging; /* 1 / divisor, indexed by [kernel rows inside the input][output pixel] */
    hx_cpu_epilogue epilogue;
} window_stage;

typedef struct band_step {
    const hx_float_kernels *kernels;
    bool has_before, has_after;
    hx_cpu_gemm before, after;
    window_stage window;
    int64_t strip_rows, ring_lines, part_pixels;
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

/* The output pixels from column x on, in some rows of one image. */
typedef struct strip_place {
    int64_t image, y, rows, x, pixels;
} strip_place;

/* Lists the input lines under an output row at the start of scratch, and counts them. */
static int64_t list_lines(const band_step *band, const hx_cpu_worker *worker, int64_t image, int64_t y) {
    const window_stage *window = &band->window;
    const hx_cpu_window_axis *depth = &window->shape.axes[0], *height = depth + 1, *width = depth + 2;
    const float *in = band->has_before
                          ? (const float *)worker->scratch + band->ring_offset
                          : hx_cpu_view_floats(worker, &window->in) +
                                image / depth->out_length * depth->length * height->length * line_floats(window);
    const float *weights = hx_cpu_address(worker, window->weights);
    hx_window_line *lines = worker->scratch;
    int64_t count = 0;
    for (int64_t tap_z = 0; tap_z < depth->kernel; tap_z++) {
        const int64_t plane = hx_cpu_tap_position(depth, image % depth->out_length, tap_z);
        for (int64_t tap_y = 0; plane >= 0 && tap_y < height->kernel; tap_y++) {
            int64_t line = hx_cpu_tap_position(height, y, tap_y),
                    tap = (tap_z * height->kernel + tap_y) * width->kernel;
            if (line < 0) continue;
            line = band->has_before ? line % band->ring_lines : line + plane * height->length;
            lines[count++] =
                (hx_window_line){in + line * line_floats(window),
                                 weights ? weights + tap * window->shape.channels : NULL, line * width->length};
        }
    }
    return count;
}

static void slide_row(const band_step *band, const hx_cpu_worker *worker, int64_t image, int64_t y, int64_t x,
                      const hx_block *out) {
    const window_stage *window = &band->window;
    const hx_cpu_window_axis *height = &window->shape.axes[1], *width = &window->shape.axes[2];
    const int64_t line_count = list_lines(band, worker, image, y);
    const int64_t pixel = (image * height->out_length + y) * width->out_length + x;
    int64_t *positions = hx_cpu_address(worker, window->positions);
    band->kernels->window_row(&(hx_window_row){
        .op = window->op,
        .out = *out,
        .lines = worker->scratch,
        .line_count = line_count,
        .width = width->length,
        .pixel_stride = window->shape.channels,
        .kernel = width->kernel,
        .stride = width->stride,
        .dilation = width->dilation,
        .pad_before = width->pad_before - x * width->stride,
        .bias = hx_cpu_bias_from(&window->bias, worker, 0),
        .bounds = window->epilogue.bounds,
        .positions = positions ? positions + pixel * out->columns : NULL,
    });
    if (window->averaging) {
        hx_source_block factors = {window->averaging + line_count * width->out_length + x, 1, true};
        band->kernels->map_binary(HX_OP_MUL, out, &(hx_source_block){out->data, out->stride}, &factors);
    }
    hx_cpu_finish_block(&window->epilogue, worker, out, pixel, 0);
}

static void run_strip(const band_step *band, const hx_cpu_worker *worker, strip_place at) {
    const hx_cpu_window *shape = &band->window.shape;
    int64_t first_pixel = (at.image * shape->axes[1].out_length + at.y) * shape->axes[2].out_length + at.x;
    float *scratch = worker->scratch, *strip = scratch + band->strip_offset;
    hx_block out = band->has_after ? (hx_block){strip, shape->channels, at.pixels, shape->channels}
                                   : hx_cpu_result_block(&band->window.epilogue, worker, first_pixel, 0, at.pixels,
                                                         shape->channels);
    for (int64_t i = 0; i < at.rows; i++) {
        slide_row(band, worker, at.image, at.y + i, at.x,
                  &(hx_block){out.data + i * at.pixels * out.stride, out.stride, at.pixels, out.columns});
    }
    if (!band->has_after) return;
    hx_cpu_gemm_part part = {
        .row = first_pixel,
        .out = hx_cpu_result_block(&band->after.epilogue, worker, first_pixel, 0, at.rows * at.pixels,
                                   band->after.panels.columns),
        .left = strip,
        .scratch = scratch + band->gemm_offset,
    };
    hx_cpu_run_gemm_part(&band->after, worker, &part);
}

static void run_band(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const band_step *band = state;
    const hx_cpu_window_axis *height = &band->window.shape.axes[1], *width = height + 1;
    const int64_t parts = hx_ceil_div(width->out_length, band->part_pixels);
    for (int64_t unit = first, lines_done = 0, rows; unit < end; unit += rows) {
        int64_t image = unit / parts / height->out_length, y = unit / parts % height->out_length;
        int64_t x = unit % parts * band->part_pixels;
        rows = hx_even_block(HX_MIN(end - unit, height->out_length - y), band->strip_rows);
        if (band->has_before) {
            int64_t top = y * height->stride - height->pad_before,
                    bottom = HX_MIN(top + hx_cpu_window_span(height, rows), height->length);
            if (y == 0) lines_done = 0;
            fill_ring(band, worker, image, HX_MAX(top, lines_done), bottom);
            lines_done = HX_MAX(lines_done, bottom);
        }
        run_strip(band, worker, (strip_place){image, y, rows, x, HX_MIN(band->part_pixels, width->out_length - x)});
    }
}

static int64_t output_rows(const hx_cpu_window *shape) {
    return shape->images * shape->axes[0].out_length * shape->axes[1].out_length;
}

static int64_t most_lines(const hx_cpu_window_axis *axes) {
    return HX_MIN(axes[0].kernel, axes[0].length) * HX_MIN(axes[1].kernel, axes[1].length);
}

static bool takes_band(const hx_node *node) {
    if (node->op != HX_OP_MAX_POOL || node->output_count == 1) return hx_cpu_is_float_node(node);
    const hx_value *x = node->in[0];
    return x->type.dtype == HX_F32 && node->out[0]->type.dtype == HX_F32 && hx_count(x) <= INT32_MAX;
}

static bool describe_window(const hx_cpu_planner *planner, const hx_node *node, window_stage *window) {
    if (!node || (node->op != HX_OP_CONV && node->op != HX_OP_MAX_POOL && node->op != HX_OP_AVG_POOL)) return false;
    if (!takes_band(node) || hx_cpu_has_empty_tensor(node)) return false;
    *window = (window_stage){.node = node, .shape = hx_cpu_window_of(node), .in = {.base = node->in[0]}};
    window->op = node->op == HX_OP_CONV       ? HX_WINDOW_CONVOLVE
                 : node->op == HX_OP_MAX_POOL ? HX_WINDOW_MAX
                                              : HX_WINDOW_SUM;
    if (node->op == HX_OP_CONV) {
        bool is_depthwise = window->shape.group_channels == 1 && hx_dim(node->out[0], -1) == window->shape.channels;
        /* Taps are added one by one. A longer filter of one channel is left to the product, which adds in runs. */
        if (!is_depthwise || hx_count(node->in[1]) / window->shape.channels > HX_MOST_FLOAT_TERMS) return false;
        if (node->input_count > 2) window->bias.base = node->in[2];
    }
    hx_cpu_find_epilogue(planner, node->out[0], node->op == HX_OP_AVG_POOL ? HX_ENDS_PLAIN : HX_ENDS_WITH_BOUNDS,
                         &window->epilogue);
    if (node->output_count > 1) { /* the positions may be needed before any later node */
        hx_cpu_epilogue *epilogue = &window->epilogue;
        *epilogue = (hx_cpu_epilogue){
            .kernels = epilogue->kernels, .source = node->out[0], .result = node->out[0], .shape = epilogue->shape};
    }
    return true;
}

/* From [channel][tap] to [tap][channel]. */
static void pack_taps(const void *layout, const hx_value *source, void *packed) {
    const hx_cpu_panels *taps = layout;
    taps->kernels->transpose(&(hx_block){packed, taps->columns, taps->depth, taps->columns},
                             &(hx_source_block){source->data, taps->depth});
}

static const float *averaging_table(hx_cpu_planner *planner, const window_stage *window) {
    const hx_cpu_window_axis *axes = window->shape.axes, *width = &axes[2];
    float *table = hx_cpu_plan_memory(planner, (most_lines(axes) + 1) * width->out_length, sizeof(float));
    for (int64_t x = 0, first, end; table && x < width->out_length; x++) {
        hx_cpu_taps_inside(width, x, &first, &end);
        for (int64_t lines = 0; lines <= most_lines(axes); lines++) {
            int64_t divisor = window->node->attr.window.counts_padding ? axes[0].kernel * axes[1].kernel * width->kernel
                                                                       : HX_MAX(lines * (end - first), 1);
            table[lines * width->out_length + x] = 1 / (float)divisor;
        }
    }
    return table;
}

static void take_window(hx_cpu_planner *planner, window_stage *window, bool is_written) {
    hx_cpu_absorb(planner, window->node);
    if (window->op == HX_WINDOW_SUM) window->averaging = averaging_table(planner, window);
    if (window->node->output_count > 1) window->positions = hx_cpu_write(planner, window->node->out[1]);
    hx_cpu_take_epilogue(planner, &window->epilogue, is_written);
    hx_cpu_read_view(planner, &window->in);
    hx_cpu_read_view(planner, &window->bias);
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

static bool can_read_a_ring(const window_stage *window) {
    const hx_node *node = window->node;
    return hx_rank(node->in[0]) == 4 && window->shape.axes[1].out_length >= FEWEST_WHOLE_ROWS &&
           node->output_count == 1;
}

static bool describe_band(const hx_cpu_planner *planner, const hx_node *node, band_step *band) {
    if (!describe_window(planner, node, &band->window)) {
        band->has_before = describe_outer_stage(planner, node, &band->before) &&
                           !hx_cpu_suits_winograd(&band->before) && hx_bytes(node->out[0]) >= LARGE_TENSOR_BYTES &&
                           describe_window(planner, next_stage(planner, &band->before.epilogue), &band->window) &&
                           can_read_a_ring(&band->window);
        if (!band->has_before) return false;
    }
    band->has_after = band->window.node->output_count == 1 &&
                      hx_bytes(band->window.node->in[0]) >= LARGE_TENSOR_BYTES &&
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
    double cycles = (double)hx_count(band.window.node->out[0]) *
                    (double)(shape->axes[0].kernel * height->kernel * width->kernel) / band.kernels->lanes;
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

    band.part_pixels = band.has_before || height->out_length >= FEWEST_WHOLE_ROWS
                           ? width->out_length
                           : HX_MIN(PART_PIXELS, width->out_length);
    band.strip_rows = HX_MIN(hx_ceil_div(STRIP_PIXELS, width->out_length), height->out_length);
    band.ring_lines =
        band.has_before ? HX_MIN(hx_cpu_window_span(height, band.strip_rows), height->length) : height->length;
    size_t table_bytes = most_lines(shape->axes) * sizeof(hx_window_line);
    band.ring_offset = hx_aligned_floats((int64_t)(table_bytes / sizeof(float)));
    band.strip_offset =
        band.ring_offset + (band.has_before ? hx_aligned_floats(band.ring_lines * line_floats(&band.window)) : 0);
    band.gemm_offset = band.strip_offset +
                       (band.has_after ? hx_aligned_floats(band.strip_rows * band.part_pixels * shape->channels) : 0);
    int64_t shared_lines = band.has_before ? hx_cpu_window_span(height, 1) - height->stride : 0;
    const char *window_name = band.window.op == HX_WINDOW_CONVOLVE ? "depthwise" : "pool";
    HX_ADD_STEP(planner, band.has_before || band.has_after ? "band" : window_name, run_band, &band,
                .units = output_rows(shape) * hx_ceil_div(width->out_length, band.part_pixels),
                .grain = HX_MAX(shared_lines * ROWS_FOR_EACH_SHARED_LINE, band.strip_rows), .cycles = cycles,
                .scratch_bytes = band.gemm_offset * sizeof(float) + gemm_bytes);
}

const hx_cpu_family hx_float_band = {takes_band, plan_band, suits_band, .takes_two_results = true};
