/* A transposed convolution that never multiplies inserted zeros. At stride s, the outputs along an axis fall into s
 * phases. Each tap reaches one phase, where it is a plain matrix product with the shifted input.
 *
 * A unit is one panel of output channels for one block of positions, in all the phases. */
#include "cpu/steps/f32/gemm.h"
#include "cpu/steps/patches.h"

#define BLOCK_POSITIONS 72
#define BLOCK_COLUMNS 256
#define FEWEST_WHOLE_BLOCKS 16

typedef struct transposed_step {
    hx_cpu_window window;
    hx_cpu_panels panels; /* one matrix for each tap */
    hx_cpu_slot in, weights;
    hx_cpu_view bias;
    hx_cpu_epilogue epilogue;
    int64_t lengths[HX_MAX_SPATIAL]; /* of a phase; some phases' last positions lie beyond the result */
    int64_t positions, block_positions, phases, unit_columns;
    const int64_t *first_taps, *next_taps; /* each phase's taps, as a list that ends with 0; they count from 1 */
} transposed_step;

/* One phase of the positions from `first` on, and of the output channels from `column` on. */
typedef struct phase_block {
    int64_t phase[HX_MAX_SPATIAL], first, column;
    hx_block sums;
} phase_block;

/* Makes `shifted` a window of one tap, which reads this tap's inputs. Returns the phase that the tap reaches. */
static int64_t shift_window(const transposed_step *step, int64_t tap, hx_cpu_window *shifted) {
    int64_t phase = 0, phases = 1;
    for (int i = HX_MAX_SPATIAL - 1; i >= 0; tap /= step->window.axes[i--].kernel) {
        const hx_cpu_window_axis *axis = &step->window.axes[i];
        int64_t own_phase, shift = hx_cpu_transposed_shift(axis, tap % axis->kernel, &own_phase);
        shifted->axes[i] = (hx_cpu_window_axis){axis->length, step->lengths[i], 1, 1, 1, -shift};
        phase += own_phase * phases;
        phases *= axis->stride;
    }
    return phase;
}

static void list_taps(hx_cpu_planner *planner, transposed_step *step) {
    int64_t *first = hx_cpu_plan_memory(planner, step->phases, sizeof *first);
    int64_t *next = hx_cpu_plan_memory(planner, step->panels.matrices + 1, sizeof *next);
    for (int64_t tap = step->panels.matrices; first && next && tap > 0; tap--) {
        const int64_t phase = shift_window(step, tap - 1, &(hx_cpu_window){0});
        next[tap] = first[phase];
        first[phase] = tap;
    }
    step->first_taps = first, step->next_taps = next;
}

static void sum_taps(const transposed_step *step, const hx_cpu_worker *worker, const phase_block *block,
                     int64_t phase) {
    const hx_cpu_panels *panels = &step->panels;
    const hx_block *sums = &block->sums;
    const float *packed = hx_cpu_address(worker, step->weights), *in = hx_cpu_address(worker, step->in);
    hx_cpu_window shifted = step->window;
    panels->kernels->copy(sums, &(hx_source_block){hx_cpu_bias_from(&step->bias, worker, block->column)});
    for (int64_t tap = step->first_taps[phase]; tap; tap = step->next_taps[tap]) {
        const float *weights = packed + (tap - 1) * hx_cpu_packed_floats(panels);
        shift_window(step, tap - 1, &shifted);
        hx_source_block left = {in + block->first * panels->depth, panels->depth};
        if (!hx_cpu_window_is_pointwise(&shifted)) {
            left.data = worker->scratch;
            if (!hx_cpu_gather_patches(&(hx_cpu_patches){&shifted, in, sizeof(float), block->first, sums->rows, 0,
                                                         panels->depth, worker->scratch, panels->depth,
                                                         panels->kernels}))
                continue;
        }
        for (int64_t done = 0; done < sums->columns; done += panels->width) {
            const float *panel = weights + (block->column + done) * panels->depth;
            panels->kernels->multiply(&(hx_product){
                .out = {sums->data + done, sums->stride, sums->rows,
                        hx_cpu_panel_columns(panels, block->column + done)},
                .depth = panels->depth,
                .left = left,
                .addend = {sums->data + done, sums->stride},
                .panel = panel,
                .adds_last = panels->depth * panels->matrices > HX_MOST_FLOAT_TERMS,
                .upcoming = panel + panels->width * panels->depth,
                .upcoming_bytes = panels->width * panels->depth * sizeof(float),
            });
        }
    }
}

/* The last phase of a row completes its pixels, which then get the epilogue. */
static void write_phase(const transposed_step *step, const hx_cpu_worker *worker, const phase_block *block) {
    const hx_cpu_window_axis *axes = step->window.axes, *width = &axes[2];
    const hx_block *sums = &block->sums;
    for (int64_t done = 0, count; done < sums->rows; done += count) {
        const int64_t row = (block->first + done) / step->lengths[2], x = (block->first + done) % step->lengths[2];
        const int64_t y = row % step->lengths[1] * axes[1].stride + block->phase[1], plane = row / step->lengths[1];
        const int64_t z = plane % step->lengths[0] * axes[0].stride + block->phase[0], image = plane / step->lengths[0];
        count = HX_MIN(step->lengths[2] - x, sums->rows - done);
        if (z >= axes[0].out_length || y >= axes[1].out_length) continue;
        const int64_t pixel =
            ((image * axes[0].out_length + z) * axes[1].out_length + y) * width->out_length + x * width->stride;
        const int64_t pixels = HX_MIN(count * width->stride, width->out_length - x * width->stride);
        const hx_block out = hx_cpu_result_block(&step->epilogue, worker, pixel, block->column, pixels, sums->columns);
        if (pixels > block->phase[2]) {
            step->panels.kernels->copy(&(hx_block){out.data + block->phase[2] * out.stride, out.stride * width->stride,
                                                   hx_ceil_div(pixels - block->phase[2], width->stride), out.columns},
                                       &(hx_source_block){sums->data + done * sums->stride, sums->stride});
        }
        if (block->phase[2] == width->stride - 1)
            hx_cpu_finish_block(&step->epilogue, worker, &out, pixel, block->column);
    }
}

static int64_t gathered_floats(const transposed_step *step) {
    return hx_aligned_floats(step->block_positions * step->panels.depth);
}

static void run_transposed(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const transposed_step *step = state;
    const int64_t columns = step->panels.columns, across = hx_ceil_div(columns, step->unit_columns);
    for (int64_t unit = first, count; unit < end; unit += count) {
        count = HX_MIN(across - unit % across, end - unit);
        phase_block block = {.first = unit / across * step->block_positions,
                             .column = unit % across * step->unit_columns};
        const int64_t end_column = HX_MIN(block.column + count * step->unit_columns, columns);
        for (; block.column < end_column; block.column += block.sums.columns) {
            const int64_t taken =
                HX_MIN(end_column - block.column, BLOCK_COLUMNS / step->panels.width * step->panels.width);
            block.sums = (hx_block){(float *)worker->scratch + gathered_floats(step), hx_aligned_floats(taken),
                                    HX_MIN(step->block_positions, step->positions - block.first), taken};
            for (int64_t phase = 0; phase < step->phases; phase++) {
                for (int64_t i = HX_MAX_SPATIAL - 1, rest = phase; i >= 0; rest /= step->window.axes[i--].stride)
                    block.phase[i] = rest % step->window.axes[i].stride;
                sum_taps(step, worker, &block, phase);
                write_phase(step, worker, &block);
            }
        }
    }
}

static bool takes_transposed_conv(const hx_node *node) {
    return node->op == HX_OP_CONV_TRANSPOSE && node->attr.window.groups == 1 && hx_cpu_is_float_node(node) &&
           hx_cpu_has_few_phases(node);
}

static void plan_transposed_conv(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *weight = node->in[1];
    const hx_float_kernels *kernels = hx_cpu_floats(planner);
    const int64_t depth = hx_dim(weight, -1), columns = hx_dim(weight, 0), taps = hx_count(weight) / columns / depth;
    transposed_step step = {
        .window = hx_cpu_window_of(node),
        .panels = {kernels, depth, columns, hx_cpu_panel_width(kernels, columns), 1, taps * depth, taps, depth},
        .bias = {.base = node->input_count > 2 ? node->in[2] : NULL},
        .positions = hx_dim(node->in[0], 0),
        .phases = 1,
    };
    for (int i = 0; i < HX_MAX_SPATIAL; i++) {
        hx_cpu_window_axis *axis = &step.window.axes[i];
        /* With one input, as in a generator's first layer, all strides are alike. This one needs no padding. */
        if (axis->length == 1) axis->stride = axis->out_length;
        step.lengths[i] = hx_ceil_div(axis->out_length, axis->stride);
        step.positions *= step.lengths[i];
        step.phases *= axis->stride;
    }
    list_taps(planner, &step);
    step.block_positions = hx_even_block(step.positions, BLOCK_POSITIONS);
    const int64_t blocks = hx_ceil_div(step.positions, step.block_positions);
    step.unit_columns = blocks >= FEWEST_WHOLE_BLOCKS ? columns : step.panels.width;
    const int64_t units = blocks * hx_ceil_div(columns, step.unit_columns);

    step.weights = hx_cpu_pack_constant(planner, &step.panels, weight);
    hx_cpu_find_epilogue(planner, node->out[0], HX_ENDS_PLAIN, &step.epilogue);
    hx_cpu_take_epilogue(planner, &step.epilogue, true);
    hx_cpu_read_view(planner, &step.bias);
    step.in = hx_cpu_read(planner, node->in[0]);
    const int64_t sum_floats = step.block_positions * hx_aligned_floats(HX_MIN(columns, BLOCK_COLUMNS));
    HX_ADD_STEP(planner, "conv_transpose", run_transposed, &step, .units = units,
                .grain = blocks >= FEWEST_WHOLE_BLOCKS ? 1 : units, .cycles = hx_node_macs(node) / kernels->lanes,
                .scratch_bytes = (gathered_floats(&step) + sum_floats) * sizeof(float));
}

const hx_cpu_family hx_float_transposed_conv = {takes_transposed_conv, plan_transposed_conv};
