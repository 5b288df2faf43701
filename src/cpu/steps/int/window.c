/* 8-bit depthwise convolutions and pools.
 *
 * For each output row, a thread first merges the input rows under the window into padded lines. A convolution or
 * average interleaves them four at a time, and a max pool takes their maximum. The window then slides along those lines
 * with no edge cases. At stride 1, several pixels form one "period", so that whole vectors are filled. */
#include <string.h>

#include "cpu/steps/int/epilogue.h"
#include "cpu/steps/window.h"

enum { MOST_JOINED_PIXELS = 8, LARGEST_LINES = 1 << 26 };

typedef struct window_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    hx_cpu_window_axis height, width;
    int64_t channels, period;
    int64_t lines, line_bytes, line_pixels;
    int64_t element_size;            /* bytes for each channel of a pixel in a line: 4, or 1 for a max pool */
    const uint8_t *padding;          /* stands in for an input row that lies in the padding */
    const struct hx_filter *filters; /* NULL for the maximum */
    hx_integer_epilogue epilogue;
} window_step;

/* The scratch memory holds the lines, then a pointer for each tap, then one for each input row. */
static int64_t tap_count(const window_step *step) { return step->lines * step->width.kernel; }
static int64_t row_count(const window_step *step) {
    return (int64_t)hx_round_up((size_t)step->height.kernel, HX_STACKED_ROWS);
}

static void join_rows(const window_step *step, const uint8_t *const *rows, uint8_t *to, int64_t length) {
    if (!step->filters) {
        step->kernels->maximum(&(hx_integer_window){rows, (int)step->height.kernel, 0, length, length, .out = to});
        return;
    }
    for (int64_t line = 0; line < step->lines; line++) {
        step->kernels->stack(to + line * step->line_bytes, rows + line * HX_STACKED_ROWS, length);
    }
}

static void prepare_lines(const window_step *step, uint8_t *lines, const uint8_t **taps, const uint8_t **rows) {
    int64_t pixel_bytes = step->channels * step->element_size;
    for (int64_t y = 0; y < row_count(step); y++) rows[y] = step->padding;
    for (int64_t x = 0; x < step->line_pixels; x++) {
        if (x == step->width.pad_before) x += step->width.length;
        if (x < step->line_pixels) join_rows(step, rows, lines + x * pixel_bytes, step->channels);
    }
    for (int64_t line = 0; line < step->lines; line++) {
        for (int64_t x = 0; x < step->width.kernel; x++) {
            *taps++ = lines + line * step->line_bytes + x * step->width.dilation * pixel_bytes;
        }
    }
}

/* A unit is a row of the result. */
static void run_window(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const window_step *step = state;
    const hx_cpu_window_axis *height = &step->height;
    uint8_t *lines = worker->scratch;
    const uint8_t **taps = (const uint8_t **)(lines + step->lines * step->line_bytes), **rows = taps + tap_count(step);
    prepare_lines(step, lines, taps, rows);

    int64_t row_bytes = step->width.length * step->channels;
    hx_integer_window row = {taps,
                             (int)tap_count(step),
                             step->period * step->width.stride * step->element_size,
                             step->period,
                             step->width.out_length * step->channels,
                             step->filters};
    for (int64_t unit = first; unit < end; unit++) {
        const uint8_t *image =
            (const uint8_t *)hx_cpu_address(worker, step->in) + unit / height->out_length * height->length * row_bytes;
        int64_t y = unit % height->out_length * height->stride - height->pad_before;
        for (int64_t i = 0; i < height->kernel; i++, y += height->dilation) {
            rows[i] = y >= 0 && y < height->length ? image + y * row_bytes : step->padding;
        }
        join_rows(step, rows, lines + step->width.pad_before * step->channels * step->element_size, row_bytes);

        row.out = (uint8_t *)hx_cpu_address(worker, step->out) + unit * row.length;
        (step->filters ? step->kernels->depthwise : step->kernels->maximum)(&row);
        hx_byte_rows written = {row.out, row.out, .rows = 1, .columns = row.length};
        hx_epilogue_run(&step->epilogue, step->kernels, worker, written, unit * row.length);
    }
}

static window_step describe_window(const hx_node *node) {
    hx_cpu_window window = hx_cpu_window_of(node);
    window_step step = {.height = window.axes[1], .width = window.axes[2], .channels = window.channels};
    bool stacks = node->op != HX_OP_MAX_POOL;
    step.lines = stacks ? hx_ceil_div(step.height.kernel, HX_STACKED_ROWS) : 1;
    step.element_size = stacks ? HX_STACKED_ROWS : 1;
    step.line_pixels = step.width.pad_before + step.width.length + node->attr.window.pad_after[1];
    return step;
}

static bool takes_window(const hx_node *node) {
    if (node->op != HX_OP_CONV && node->op != HX_OP_MAX_POOL && node->op != HX_OP_AVG_POOL) return false;
    if (hx_rank(node->in[0]) != 4 || !hx_is_u8(node->in[0]) || !hx_is_u8(node->out[0])) return false;
    window_step step = describe_window(node);
    const hx_window *window = &node->attr.window;
    const bool padded = window->pad_before[0] || window->pad_after[0] || window->pad_before[1] || window->pad_after[1];
    if ((double)step.height.kernel * (double)step.line_pixels * (double)step.channels > LARGEST_LINES) return false;

    int64_t taps = step.height.kernel * step.width.kernel;
    if (node->op == HX_OP_MAX_POOL) return hx_quant_equal(node->in[0]->type.quant, node->out[0]->type.quant);
    if (node->op == HX_OP_AVG_POOL) return (window->counts_padding || !padded) && hx_can_sum(node, taps, taps);
    return window->groups == step.channels && hx_dim(node->out[0], 3) == step.channels && hx_is_integer_layer(node);
}

static const struct hx_filter *make_filters(hx_cpu_planner *planner, const hx_node *node, const window_step *step) {
    int height = (int)step->height.kernel, width = (int)step->width.kernel;
    float *scales = hx_cpu_plan_memory(planner, 2 * (size_t)step->channels, sizeof(float));
    char *memory = hx_cpu_plan_memory(
        planner, step->kernels->filter_bytes(step->period, (int)tap_count(step)) + HX_WIDEST_VECTOR, 1);
    if (!scales || !memory) return NULL;
    float *biases = scales + step->channels;
    bool convolves = node->op == HX_OP_CONV;
    for (int64_t channel = 0; channel < step->channels; channel++) {
        scales[channel] = (float)(convolves ? hx_layer_scale(node, channel) : hx_sum_scale(node, height * width));
        biases[channel] = (float)hx_layer_bias(node, channel);
    }
    hx_filter_source source = {
        convolves ? node->in[1]->data : NULL, scales, biases, step->channels, step->period, height, width,
        hx_coding_of(node->in[0]).zero_point};
    struct hx_filter *filters = (struct hx_filter *)(memory + -(uintptr_t)memory % HX_WIDEST_VECTOR);
    step->kernels->pack_filters(&source, filters);
    return filters;
}

/* The period that covers a row in the fewest vectors. */
static int64_t choose_period(const window_step *step) {
    int64_t vector = 4 * step->kernels->lanes, best = step->channels, fewest = INT64_MAX;
    for (int64_t pixels = 1; step->width.stride == 1 && pixels <= MOST_JOINED_PIXELS; pixels *= 2) {
        int64_t vectors = step->width.out_length / pixels * hx_ceil_div(pixels * step->channels, vector) +
                          hx_ceil_div(step->width.out_length % pixels * step->channels, vector);
        /* Each vector of the period loads its own filters, which costs about as much as computing one more vector. */
        vectors += hx_ceil_div(pixels * step->channels, vector);
        if (vectors < fewest) best = pixels * step->channels, fewest = vectors;
    }
    return best;
}

static void plan_window(hx_cpu_planner *planner, const hx_node *node) {
    window_step step = describe_window(node);
    step.kernels = hx_integer_kernels_of(planner);
    /* Lines are padded by one vector, because the kernel's last load may start at a line's last element. */
    step.line_bytes =
        (int64_t)hx_round_up((size_t)(step.line_pixels * step.channels) + HX_WIDEST_VECTOR, HX_WIDEST_VECTOR) *
        step.element_size;
    step.period = choose_period(&step);
    size_t row_bytes = (size_t)(step.width.length * step.channels);
    uint8_t *padding = hx_cpu_plan_memory(planner, row_bytes, 1);
    step.padding = padding;
    if (padding && node->op != HX_OP_MAX_POOL) {
        memset(padding, hx_coding_of(node->in[0]).zero_point, row_bytes);
        step.filters = make_filters(planner, node, &step);
    }
    const hx_value *out = hx_epilogue_extend(planner, &step.epilogue, node->out[0]);
    step.in = hx_cpu_read(planner, node->in[0]);
    step.out = hx_cpu_write(planner, out);
    HX_ADD_STEP(planner, node->op == HX_OP_CONV ? "int8_depthwise" : "int8_pool", run_window, &step,
                .units = hx_dim(node->in[0], 0) * step.height.out_length, .grain = 4,
                .cycles = (double)hx_count(out) * (double)(tap_count(&step) + 4) / 24,
                .scratch_bytes = (size_t)(step.lines * step.line_bytes) +
                                 (size_t)(tap_count(&step) + row_count(&step)) * sizeof(void *));
}

const hx_cpu_family hx_integer_windows = {takes_window, plan_window};
