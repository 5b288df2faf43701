/* 8-bit depthwise convolutions, pools, and sums over the axes before the channels.
 *
 * A thread copies input rows, with their padding, into a ring that holds one window's height. The kernels then have no
 * edges to deal with. Where the stride is 1, a few pixels are treated as one, so that whole vectors are in use. */
#include <string.h>

#include "backends/cpu/quantized/tail.h"

enum { WIDEST_VECTOR = 64, MOST_JOINED_PIXELS = 8, LARGEST_RING = 1 << 26, MOST_SUMMED = INT32_MAX / (UINT8_MAX + 1) };

typedef struct window_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    hx_window window; /* with a convolution's kernel too */
    int64_t height, width, channels, out_height, out_width;
    int64_t ring_rows, ring_stride, period;
    int tap_groups;
    uint8_t padding;
    const struct hx_filter *filters; /* NULL for the maximum */
    hx_tail tail;
} window_step;

static size_t taps_bytes(const window_step *step) {
    return hx_round_up((size_t)step->tap_groups * sizeof(int32_t[HX_TAP_GROUP]), WIDEST_VECTOR);
}

/* `row` counts from the top of the padding. */
static void fill_ring_row(const window_step *step, const uint8_t *image, int64_t row, uint8_t *ring) {
    int64_t y = row - step->window.pad_before[0], row_bytes = step->width * step->channels;
    uint8_t *to = ring + row % step->ring_rows * step->ring_stride + step->window.pad_before[1] * step->channels;
    if (y < 0 || y >= step->height)
        memset(to, step->padding, (size_t)row_bytes);
    else
        step->kernels->copy(&(hx_byte_rows){to, image + y * row_bytes, .rows = 1, .columns = row_bytes});
}

static void pad_ring(const window_step *step, uint8_t *ring) {
    int64_t before = step->window.pad_before[1] * step->channels, end = before + step->width * step->channels;
    for (int64_t row = 0; row < step->ring_rows; row++, ring += step->ring_stride) {
        memset(ring, step->padding, (size_t)before);
        memset(ring + end, step->padding, (size_t)(step->ring_stride - end));
    }
}

/* The taps that fill the last group repeat the first: their weights are zero, and a maximum does not mind. */
static void point_taps(const window_step *step, int64_t top, int32_t *taps) {
    const hx_window *window = &step->window;
    int count = 0;
    for (int64_t y = 0; y < window->kernel[0]; y++) {
        int64_t row = (top + y * window->dilation[0]) % step->ring_rows * step->ring_stride;
        for (int64_t x = 0; x < window->kernel[1]; x++) {
            taps[count++] = (int32_t)(row + x * window->dilation[1] * step->channels);
        }
    }
    while (count % HX_TAP_GROUP) taps[count++] = taps[0];
}

/* A unit is a row of the result. */
static void run_window(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const window_step *step = state;
    int32_t *taps = worker->scratch;
    uint8_t *ring = (uint8_t *)worker->scratch + taps_bytes(step);
    pad_ring(step, ring);
    hx_integer_window row = {ring,
                             taps,
                             step->tap_groups,
                             .in_step = step->period * step->window.stride[1],
                             .period = step->period,
                             .length = step->out_width * step->channels,
                             .filters = step->filters};
    int64_t filled = 0;
    for (int64_t unit = first; unit < end; unit++) {
        const uint8_t *image = (const uint8_t *)hx_cpu_address(worker, step->in) +
                               unit / step->out_height * step->height * step->width * step->channels;
        int64_t top = unit % step->out_height * step->window.stride[0];
        if (top == 0 || filled < top) filled = top;
        for (; filled < top + step->ring_rows; filled++) fill_ring_row(step, image, filled, ring);
        point_taps(step, top, taps);

        row.out = (uint8_t *)hx_cpu_address(worker, step->out) + unit * row.length;
        (step->filters ? step->kernels->depthwise : step->kernels->max_pool)(&row);
        hx_byte_rows written = {row.out, row.out, .rows = 1, .columns = row.length};
        hx_tail_run(&step->tail, step->kernels, worker, written, unit * row.length);
    }
}

static window_step describe_window(const hx_node *node) {
    const hx_value *x = node->in[0], *out = node->out[0];
    window_step step = {.window = node->attr.window,
                        .height = hx_dim(x, 1),
                        .width = hx_dim(x, 2),
                        .channels = hx_dim(x, 3),
                        .out_height = hx_dim(out, 1),
                        .out_width = hx_dim(out, 2)};
    for (int axis = 0; node->op == HX_OP_CONV && axis < 2; axis++)
        step.window.kernel[axis] = hx_dim(node->in[1], 1 + axis);
    step.ring_rows = (step.window.kernel[0] - 1) * step.window.dilation[0] + 1;
    return step;
}

static int64_t padded_width(const window_step *step) {
    return step->window.pad_before[1] + step->width + step->window.pad_after[1];
}

/* Both of these average stored values, and have no weights. */
static double plain_scale(const hx_node *node, int64_t divisor) {
    return (double)hx_coding_of(node->in[0]).scale / hx_coding_of(node->out[0]).scale / (double)divisor;
}

static bool can_sum(const hx_node *node, int64_t count, int64_t divisor) {
    return count <= MOST_SUMMED && hx_can_requantize((double)count * UINT8_MAX, plain_scale(node, divisor), UINT8_MAX);
}

static bool takes_window(const hx_node *node) {
    if (node->op != HX_OP_CONV && node->op != HX_OP_MAX_POOL && node->op != HX_OP_AVG_POOL) return false;
    if (hx_rank(node->in[0]) != 4 || !hx_is_u8(node->in[0]) || !hx_is_u8(node->out[0])) return false;
    window_step step = describe_window(node);
    const hx_window *window = &step.window;
    bool padded = false;
    for (int axis = 0; axis < 2; axis++) {
        if (window->pad_before[axis] < 0 || window->pad_after[axis] < 0 || window->stride[axis] > LARGEST_RING)
            return false;
        padded = padded || window->pad_before[axis] || window->pad_after[axis];
    }
    if ((double)step.ring_rows * (double)padded_width(&step) * (double)step.channels > LARGEST_RING) return false;

    int64_t taps = window->kernel[0] * window->kernel[1];
    if (node->op == HX_OP_MAX_POOL) return hx_quant_equal(node->in[0]->type.quant, node->out[0]->type.quant);
    if (node->op == HX_OP_AVG_POOL) return (window->counts_padding || !padded) && can_sum(node, taps, taps);
    return window->groups == step.channels && hx_dim(node->out[0], 3) == step.channels && hx_is_integer_layer(node);
}

static const struct hx_filter *make_filters(hx_cpu_planner *planner, const hx_node *node, const window_step *step) {
    int taps = (int)(step->window.kernel[0] * step->window.kernel[1]);
    float *scales = hx_cpu_plan_memory(planner, 2 * (size_t)step->channels, sizeof(float));
    char *memory = hx_cpu_plan_memory(planner, step->kernels->filter_bytes(step->period, taps) + WIDEST_VECTOR, 1);
    if (!scales || !memory) return NULL;
    float *biases = scales + step->channels;
    bool convolves = node->op == HX_OP_CONV;
    for (int64_t channel = 0; channel < step->channels; channel++) {
        scales[channel] = (float)(convolves ? hx_layer_scale(node, channel) : plain_scale(node, taps));
        biases[channel] = (float)hx_layer_bias(node, channel);
    }
    hx_filter_source source = {convolves ? node->in[1]->data : NULL, scales, biases, step->channels, step->period, taps,
                               hx_coding_of(node->in[0]).zero_point};
    struct hx_filter *filters = (struct hx_filter *)(memory + -(uintptr_t)memory % WIDEST_VECTOR);
    step->kernels->pack_filters(&source, filters);
    return filters;
}

/* The period that covers a row in the fewest vectors. */
static int64_t choose_period(const window_step *step) {
    int64_t vector = 4 * step->kernels->lanes, best = step->channels, fewest = INT64_MAX;
    for (int64_t pixels = 1; step->window.stride[1] == 1 && pixels <= MOST_JOINED_PIXELS; pixels *= 2) {
        int64_t vectors = step->out_width / pixels * hx_ceil_div(pixels * step->channels, vector) +
                          hx_ceil_div(step->out_width % pixels * step->channels, vector);
        /* Each vector of the period has filters of its own to load, at about the cost of a pixel. */
        vectors += hx_ceil_div(pixels * step->channels, vector);
        if (vectors < fewest) best = pixels * step->channels, fewest = vectors;
    }
    return best;
}

static void plan_window(hx_cpu_planner *planner, const hx_node *node) {
    window_step step = describe_window(node);
    step.kernels = hx_integer_kernels_of(planner);
    step.ring_stride = (int64_t)hx_round_up((size_t)(padded_width(&step) * step.channels), WIDEST_VECTOR);
    step.period = choose_period(&step);
    step.tap_groups = (int)hx_ceil_div(step.window.kernel[0] * step.window.kernel[1], HX_TAP_GROUP);
    if (node->op != HX_OP_MAX_POOL) {
        step.padding = (uint8_t)hx_coding_of(node->in[0]).zero_point;
        step.filters = make_filters(planner, node, &step);
    }
    const hx_value *out = hx_tail_extend(planner, &step.tail, node->out[0]);
    step.in = hx_cpu_read(planner, node->in[0]);
    step.out = hx_cpu_write(planner, out);
    hx_cpu_add_step(
        planner, &(hx_cpu_step){node->op == HX_OP_CONV ? "int8_depthwise" : "int8_pool", run_window, &step, sizeof step,
                                .units = hx_dim(node->in[0], 0) * step.out_height, .grain = 4 * step.ring_rows,
                                .cycles = (double)hx_count(out) * (step.tap_groups + 1) / 16,
                                .scratch_bytes =
                                    taps_bytes(&step) + (size_t)(step.ring_rows * step.ring_stride) + WIDEST_VECTOR});
}

const hx_integer_family hx_integer_windows = {takes_window, plan_window};

/* The input is [outer][rows][columns]. A unit is WIDEST_VECTOR columns. */
typedef struct sum_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    int64_t outer, rows, columns;
    int32_t zero_point;
    float scale, bias;
} sum_step;

static void run_sum(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const sum_step *step = state;
    int64_t across = hx_ceil_div(step->columns, WIDEST_VECTOR);
    for (int64_t unit = first; unit < end; unit++) {
        int64_t outer = unit / across, column = unit % across * WIDEST_VECTOR;
        hx_byte_rows rows = {
            (uint8_t *)hx_cpu_address(worker, step->out) + outer * step->columns + column,
            (const uint8_t *)hx_cpu_address(worker, step->in) + outer * step->rows * step->columns + column,
            .x_stride = step->columns, .rows = step->rows, .columns = HX_MIN(step->columns - column, WIDEST_VECTOR)};
        step->kernels->sum_down(&rows, step->zero_point, step->scale, step->bias);
    }
}

/* False unless the reduced axes are neighbours, with some columns after them. */
static bool describe_sum(const hx_node *node, sum_step *step) {
    step->outer = step->rows = step->columns = 1;
    for (int axis = 0; axis < hx_rank(node->in[0]); axis++) {
        int64_t length = hx_dim(node->in[0], axis);
        bool reduced = length != hx_dim(node->out[0], axis);
        if (reduced && step->columns > 1) return false;
        *(reduced ? &step->rows : step->rows > 1 ? &step->columns : &step->outer) *= length;
    }
    int64_t divisor = node->op == HX_OP_MEAN ? step->rows : 1;
    step->zero_point = hx_coding_of(node->in[0]).zero_point;
    step->scale = (float)plain_scale(node, divisor);
    step->bias = (float)hx_coding_of(node->out[0]).zero_point;
    return step->columns > 1 && can_sum(node, step->rows, divisor);
}

static bool takes_sum(const hx_node *node) {
    sum_step step;
    return (node->op == HX_OP_SUM || node->op == HX_OP_MEAN) && hx_is_u8(node->in[0]) && hx_is_u8(node->out[0]) &&
           describe_sum(node, &step);
}

static void plan_sum(hx_cpu_planner *planner, const hx_node *node) {
    sum_step step = {hx_integer_kernels_of(planner), hx_cpu_read(planner, node->in[0]),
                     hx_cpu_write(planner, node->out[0])};
    describe_sum(node, &step);
    hx_cpu_add_step(planner, &(hx_cpu_step){"int8_sum", run_sum, &step, sizeof step,
                                            .units = step.outer * hx_ceil_div(step.columns, WIDEST_VECTOR),
                                            .cycles = (double)hx_count(node->in[0]) / 32});
}

const hx_integer_family hx_integer_sums = {takes_sum, plan_sum};
