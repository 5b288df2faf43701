/* The gradient of a convolution's weight: the product of g, transposed, with the patches of x. Its depth is the number
 * of anchors, and its result is small. So if there are few blocks of the result, the lines are cut into chunks too,
 * whose sums a second step adds up. The chunks depend on the shapes alone, not on the threads. */
#include <string.h>

#include "cpu/steps/f32/panels.h"
#include "cpu/steps/f32/window_gradients.h"
#include "cpu/steps/patches.h"

enum { PART_ROWS = 128, PART_COLUMNS = 384, BLOCK_ANCHORS = 128, GATHERED_COLUMNS = 192 };
enum { WANTED_UNITS = 8, FEWEST_CHUNK_ANCHORS = 512, ADDED_FLOATS = 4096 };

typedef enum method { BY_PRODUCT, BY_WINOGRAD, BY_CHANNEL } method;

typedef struct weight_step {
    hx_window_gradient gradient;
    method method;
    int64_t count;         /* of the result's elements */
    int64_t rows, columns; /* what is cut into parts, for each group */
    int64_t part_rows, part_columns;
    int64_t down, across, blocks, chunks;
    hx_cpu_slot sums; /* [chunk][count] */
} weight_step;

static void sum_by_product(const hx_filter_part *part) {
    const hx_window_gradient *gradient = part->gradient;
    const hx_float_kernels *kernels = gradient->kernels;
    const hx_cpu_window *window = &gradient->window;
    float *left = part->scratch, *patches = left + PART_ROWS * BLOCK_ANCHORS,
          *panel = patches + GATHERED_COLUMNS * BLOCK_ANCHORS;
    int64_t start = part->first_line * window->axes[2].out_length, end = part->end_line * window->axes[2].out_length;
    int64_t block = hx_even_block(end - start, BLOCK_ANCHORS);
    bool gathers = !hx_cpu_window_is_pointwise(window);
    for (int64_t anchor = start; anchor < end; anchor += block) {
        int64_t depth = HX_MIN(block, end - anchor);
        kernels->transpose(&(hx_block){left, BLOCK_ANCHORS, part->out.rows, depth},
                           &(hx_source_block){part->g + anchor * gradient->outputs, gradient->outputs});
        for (int64_t done = 0; done < part->out.columns; done += GATHERED_COLUMNS) {
            hx_cpu_panels right = {.kernels = kernels,
                                   .columns = HX_MIN(GATHERED_COLUMNS, part->out.columns - done),
                                   .depth_stride = gathers ? GATHERED_COLUMNS : window->channels,
                                   .column_stride = 1,
                                   .dtype = HX_F32};
            right.width = hx_cpu_panel_width(kernels, right.columns);
            /* Patches that make only one panel are gathered straight into it. */
            bool is_packed = gathers && right.columns <= right.width;
            if (is_packed) right.depth_stride = right.width;
            if (is_packed && anchor == start) memset(patches, 0, block * right.width * sizeof *patches);
            if (gathers)
                hx_cpu_gather_patches(&(hx_cpu_patches){window, part->x, sizeof(float), anchor, depth,
                                                        part->column + done, right.columns, patches, right.depth_stride,
                                                        kernels});
            const float *from = gathers ? patches : part->x + anchor * window->channels + part->column + done;
            for (int64_t column = 0; column < right.columns; column += right.width) {
                float *sums = part->out.data + done + column;
                if (!is_packed) hx_cpu_pack_panel(&right, from, column, depth, panel);
                kernels->multiply(&(hx_product){
                    .out = {sums, part->out.stride, part->out.rows, hx_cpu_panel_columns(&right, column)},
                    .depth = depth,
                    .left = {left, BLOCK_ANCHORS},
                    .addend = {anchor > start ? sums : NULL, part->out.stride},
                    .panel = is_packed ? patches : panel,
                    .adds_last = anchor > start,
                });
            }
        }
    }
}

/* In a depthwise convolution each matrix would have one row, so the channels go across the vectors instead. */
static void sum_by_channel(const hx_filter_part *part) {
    const hx_window_gradient *gradient = part->gradient;
    const hx_cpu_window_axis *width = &gradient->window.axes[2];
    int64_t channels = gradient->outputs, count = part->out.rows;
    float *sums = memset(part->scratch, 0, gradient->taps * count * sizeof *sums);
    for (int64_t line = part->first_line; line < part->end_line; line++) {
        for (int64_t tap = 0; tap < gradient->taps; tap++) {
            hx_tap_run run = hx_tap_run_of(&gradient->window, line, tap);
            for (int64_t done = 0; done < run.count; done += HX_RUN_TERMS)
                gradient->kernels->sum_products(
                    &(hx_block){sums + tap * count, 0, HX_MIN(HX_RUN_TERMS, run.count - done), count},
                    &(hx_source_block){part->x + (run.pixel + done * width->stride) * channels,
                                       width->stride * channels},
                    &(hx_source_block){part->g + (line * width->out_length + run.first + done) * channels, channels});
        }
    }
    gradient->kernels->transpose(&part->out, &(hx_source_block){sums, count});
}

static void run_parts(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const weight_step *step = state;
    const hx_window_gradient *gradient = &step->gradient;
    int64_t inputs = gradient->window.group_channels, filter = inputs * gradient->taps;
    for (int64_t unit = first; unit < end; unit++) {
        int64_t chunk = unit / step->blocks, block = unit % step->blocks, group = block / step->across / step->down;
        int64_t row = block / step->across % step->down * step->part_rows,
                column = block % step->across * step->part_columns;
        int64_t output = group * step->rows + row;
        hx_filter_part part = {
            .gradient = gradient,
            .x = (const float *)hx_cpu_address(worker, gradient->x) +
                 (step->method == BY_CHANNEL ? row : group * inputs),
            .g = (const float *)hx_cpu_address(worker, gradient->g) + output,
            .first_line = gradient->lines * chunk / step->chunks,
            .end_line = gradient->lines * (chunk + 1) / step->chunks,
            .column = column,
            .out = {(float *)hx_cpu_address(worker, step->sums) + chunk * step->count + output * filter + column,
                    filter, HX_MIN(step->part_rows, step->rows - row),
                    HX_MIN(step->part_columns, step->columns - column)},
            .scratch = worker->scratch,
        };
        if (step->method == BY_CHANNEL) {
            sum_by_channel(&part);
        } else if (step->method == BY_PRODUCT || !hx_sum_by_winograd(&part)) {
            for (; part.column < filter; part.column += step->columns) { /* once, or for each of Winograd's taps */
                part.out.data += part.column > column ? step->columns : 0;
                sum_by_product(&part);
            }
        }
    }
}

static void add_chunks(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const weight_step *step = state;
    hx_block out = {(float *)hx_cpu_address(worker, step->gradient.out) + first, 0, 1, end - first};
    const float *sums = (const float *)hx_cpu_address(worker, step->sums) + first;
    for (int64_t chunk = 1; chunk < step->chunks; chunk++)
        step->gradient.kernels->map_binary(HX_OP_ADD, &out, &(hx_source_block){chunk > 1 ? out.data : sums},
                                           &(hx_source_block){sums + chunk * step->count});
}

static bool takes_weight_gradient(const hx_node *node) {
    return node->op == HX_OP_CONV_WEIGHT_GRADIENT && hx_cpu_is_float_node(node);
}

static void plan_weight_gradient(hx_cpu_planner *planner, const hx_node *node) {
    weight_step step = {.count = hx_count(node->out[0])};
    hx_window_gradient *gradient = &step.gradient;
    hx_take_window_gradient(planner, node, gradient);
    int64_t groups = node->attr.window.groups, inputs = gradient->window.group_channels = hx_dim(node->out[0], -1);
    int64_t widest = gradient->kernels->panel_vectors * gradient->kernels->lanes;
    size_t scratch_bytes = (PART_ROWS + GATHERED_COLUMNS + widest) * BLOCK_ANCHORS * sizeof(float);
    step.columns = gradient->taps * inputs;
    step.part_rows = PART_ROWS;
    step.part_columns = PART_COLUMNS;
    if (inputs == 1 && gradient->outputs == groups) {
        step.method = BY_CHANNEL;
        groups = 1;
        step.part_columns = step.columns;
        scratch_bytes = gradient->taps * PART_ROWS * sizeof(float);
    } else if (groups == 1 && hx_gradient_suits_winograd(gradient)) {
        step.method = BY_WINOGRAD;
        step.columns = inputs;
        step.part_rows = step.part_columns = HX_WINOGRAD_PART_SIDE;
        scratch_bytes = HX_MAX(scratch_bytes, hx_winograd_gradient_scratch_bytes());
    }
    step.rows = gradient->outputs / groups;
    step.down = hx_ceil_div(step.rows, step.part_rows);
    step.across = hx_ceil_div(step.columns, step.part_columns);
    step.blocks = groups * step.down * step.across;
    int64_t most_chunks = HX_MIN(gradient->lines, hx_count(node->in[1]) / gradient->outputs / FEWEST_CHUNK_ANCHORS);
    /* A power of two, so that chunks are usually whole images, and share evenly among threads. */
    for (step.chunks = 1; step.chunks * step.blocks < WANTED_UNITS && 2 * step.chunks <= most_chunks;) step.chunks *= 2;

    step.sums = step.chunks > 1 ? hx_cpu_temporary(planner, step.chunks * step.count * sizeof(float))
                                : hx_cpu_write(planner, node->out[0]);
    HX_ADD_STEP(planner, "weight_gradient", run_parts, &step, .units = step.chunks * step.blocks,
                .cycles = hx_node_macs(node) / gradient->kernels->lanes, .scratch_bytes = scratch_bytes);
    if (step.chunks == 1) return;
    gradient->out = hx_cpu_write(planner, node->out[0]);
    HX_ADD_STEP(planner, "reduce", add_chunks, &step, .units = step.count, .grain = ADDED_FLOATS,
                .cycles = (double)(step.chunks * step.count) / 4);
}

const hx_cpu_family hx_weight_gradients = {takes_weight_gradient, plan_weight_gradient};
