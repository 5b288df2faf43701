/* Plans the planar step, and takes a node for it if a cost model prefers it to vectors of channels. */
#include <math.h>

#include "cpu/steps/f32/planar_step.h"
#include "cpu/steps/f32/winograd_tiling.h"
#include "ir/constant.h"

/* Tuned on Zen 3. */
#define BLOCK_FLOATS (56 * 1024)
#define BLOCK_POSITIONS 4096
#define FEWEST_BLOCK_POSITIONS 192
#define FEWEST_UNITS 8
#define MOST_SCRATCH_FLOATS (1 << 24)
#define LINE_CHANNELS 16 /* a unit takes about this many channels, to use whole cache lines */

static hx_image_layout layout_of(const hx_value *value, const int64_t *strides) {
    const int rank = hx_rank(value);
    hx_image_layout layout = {.image_stride = strides[0]};
    for (int i = 1; i < rank; i++) layout.strides[HX_MAX_SPATIAL + 1 - rank + i] = strides[i];
    layout.is_planar = layout.strides[HX_CHANNEL_AXIS] != 1 || hx_dim(value, -1) < 4;
    return layout;
}

/* Finds a permute after the result, perhaps behind a reshape, that makes the result's rows contiguous. */
static void describe_permuted_result(const hx_cpu_planner *planner, hx_planar_step *step) {
    const hx_value *result = step->epilogue.result, *out = step->node->out[0];
    const hx_node *first = hx_cpu_only_user(planner, result);
    const hx_node *permute = first && first->op == HX_OP_RESHAPE ? hx_cpu_only_user(planner, first->out[0]) : first;
    if (step->epilogue.link_count > 0 || !permute || permute->op != HX_OP_PERMUTE) return;
    hx_cpu_view view = hx_cpu_view_into(permute);
    if (!hx_strides_reshape(view.strides, &permute->in[0]->type.shape, &out->type.shape)) return;
    if (view.strides[hx_rank(out) - 2] != 1) return;
    step->permuted = permute->out[0];
    step->out_layout = layout_of(out, view.strides);
}

/* A tap's phase, and how far its input lies from the output's position in a plane. */
static int64_t shift_of(const hx_planar_step *step, int i, int64_t tap, int64_t *out_phase) {
    const hx_cpu_window_axis *axis = &step->window.axes[i];
    if (step->node->op == HX_OP_CONV_TRANSPOSE)
        return hx_cpu_transposed_shift(axis, tap, out_phase) - step->axes[i].origin;
    *out_phase = tap * axis->dilation % axis->stride;
    return tap * axis->dilation / axis->stride;
}

static void describe_axis(hx_planar_step *step, int i) {
    const hx_cpu_window_axis *window = &step->window.axes[i];
    hx_planar_axis *axis = &step->axes[i];
    int64_t phase;
    if (step->node->op == HX_OP_CONV_TRANSPOSE) {
        *axis = (hx_planar_axis){1, 1, window->stride, hx_cpu_transposed_shift(window, window->kernel - 1, &phase)};
        axis->halo = shift_of(step, i, 0, &phase);
    } else {
        *axis = (hx_planar_axis){window->stride, HX_MIN(window->stride, hx_cpu_window_span(window, 1)), 1,
                                 -window->pad_before};
        axis->halo = shift_of(step, i, window->kernel - 1, &phase);
    }
    axis->block = axis->positions = hx_ceil_div(window->out_length, axis->out_step);
    step->taps *= window->kernel;
    step->in_phases *= axis->in_phases;
    step->out_phases *= axis->out_step;
}

static int64_t count_units(const hx_planar_step *step) {
    const hx_planar_axis *axes = step->axes;
    return step->window.images * axes[0].blocks * axes[1].blocks * axes[2].blocks *
           hx_ceil_div(step->groups, step->unit_groups);
}

/* Halves the block, along the axis where that adds the least halo, until it fits the cache and threads can share the
 * units. False if even then it is too large. Strides get an odd number of cache lines, to spread over the cache. */
static bool choose_block(hx_planar_step *step) {
    const int64_t line = hx_aligned_floats(1), slack = HX_PLANAR_SLACK * step->kernels->lanes;
    for (;;) {
        double floats = 1, least_cost = INFINITY;
        int64_t positions = 1;
        hx_planar_axis *halved = NULL;
        for (hx_planar_axis *axis = step->axes + HX_MAX_SPATIAL - 1; axis >= step->axes; axis--) {
            axis->blocks = hx_ceil_div(axis->positions, axis->block);
            axis->pitch = (int64_t)fmin(floats, MOST_SCRATCH_FLOATS);
            floats *= (double)(axis->block + axis->halo);
            positions *= axis->block;
            double cost = (double)(axis->halo + (axis == &step->axes[2] ? 4 * line : 0)) / (double)axis->block;
            if (axis->block > 1 && cost <= least_cost) halved = axis, least_cost = cost;
        }
        const double scratch =
            floats *
            (double)(step->unit_groups * (step->window.group_channels * step->in_phases + hx_planar_rows(step)));
        bool is_large = positions > BLOCK_POSITIONS || scratch > BLOCK_FLOATS || count_units(step) < FEWEST_UNITS;
        if (!halved || !is_large || positions < 2 * FEWEST_BLOCK_POSITIONS) {
            if (scratch > MOST_SCRATCH_FLOATS) return false;
            step->plane_floats = (int64_t)floats;
            step->channel_floats = hx_aligned_floats(step->plane_floats * step->in_phases) | line;
            step->sum_floats = hx_aligned_floats(step->plane_floats + slack) | line;
            return true;
        }
        halved->block = hx_ceil_div(halved->block, 2);
    }
}

static bool describe_planar(const hx_cpu_planner *planner, const hx_node *node, hx_planar_step *step) {
    *step = (hx_planar_step){node,      hx_cpu_floats(planner), hx_cpu_window_of(node),
                             .taps = 1, .in_phases = 1,         .out_phases = 1};
    const hx_value *out = node->out[0];
    step->in = hx_cpu_view_of(planner, node->in[0]);
    step->weights.base = node->input_count > 1 ? node->in[1] : NULL;
    step->bias.base = node->input_count > 2 ? node->in[2] : NULL;
    step->in_layout = layout_of(node->in[0], step->in.strides);
    step->out_layout = layout_of(out, hx_cpu_dense_view(out).strides);
    hx_cpu_find_epilogue(planner, out, HX_ENDS_WITH_BOUNDS, &step->epilogue);
    describe_permuted_result(planner, step);

    step->groups = step->window.channels / step->window.group_channels;
    step->group_outputs = hx_dim(out, -1) / step->groups;
    const int64_t fewest = HX_MIN(step->window.group_channels, step->group_outputs);
    const bool is_planar = step->in_layout.is_planar && step->out_layout.is_planar;
    step->unit_groups = HX_MIN(step->groups, hx_ceil_div(LINE_CHANNELS, fewest));
    if (is_planar) { /* then only small planes are taken together */
        int64_t plane = hx_count(node->in[0]) / step->window.images / step->groups;
        step->unit_groups = HX_MIN(step->unit_groups, hx_ceil_div(BLOCK_POSITIONS / 2, plane));
    }
    for (int i = 0; i < HX_MAX_SPATIAL; i++) describe_axis(step, i);
    step->averaging = 1 / (float)step->taps;
    const hx_cpu_window_axis *width = &step->window.axes[2];
    const bool joins_phases = node->op == HX_OP_CONV_TRANSPOSE && step->group_outputs == 1 && width->dilation == 1 &&
                              width->kernel % width->stride == 0 && width->pad_before % width->stride == 0;
    step->joined_phases = joins_phases ? width->stride : 1;
    step->is_separable = !step->weights.base && step->in_phases == 1 && width->kernel > 1 && step->taps > width->kernel;
    if (!choose_block(step)) return false;
    const int64_t tile = HX_PLANAR_VECTORS(HX_MIN(hx_planar_rows(step), HX_PLANAR_ROWS)) * step->kernels->lanes;
    step->joins_rows = step->axes[1].pitch <= (int64_t)hx_round_up(step->axes[2].block, tile) + step->kernels->lanes;
    return true;
}

/* The costs from here on are in cycles on Zen 3. */
static double transposing_cycles(const hx_float_kernels *kernels) { return 4.0 / kernels->lanes; }

static double copying_cycles(const hx_planar_step *step, const hx_image_layout *layout, int64_t by, int64_t row,
                             int64_t channels) {
    const double lanes = step->kernels->lanes;
    if (!layout->is_planar) {
        return transposing_cycles(step->kernels) * (double)hx_round_up(row, step->kernels->lanes) *
                   (double)hx_round_up(channels, step->kernels->lanes) +
               30;
    }
    const bool has_vectors = (double)row >= lanes && layout->strides[2] * by <= (layout == &step->in_layout ? 2 : 1);
    return (double)channels * ((double)row * (has_vectors ? 1.5 * (double)by / lanes : 1.3) + 5);
}

static double planar_cycles(const hx_planar_step *step) {
    const hx_planar_axis *axes = step->axes, *x = &axes[2];
    const int64_t rows = HX_MIN(hx_planar_rows(step), HX_PLANAR_ROWS), lanes = step->kernels->lanes;
    const int64_t runs = step->joins_rows ? 1 : axes[1].block,
                  length = (axes[1].block - runs) * axes[1].pitch + x->block;
    const double vectors = (double)hx_round_up(length, HX_PLANAR_VECTORS(rows) * lanes) / (double)lanes;
    const int64_t row_taps = step->window.axes[2].kernel;
    const int64_t taps = step->is_separable
                             ? row_taps * (axes[1].block + axes[1].halo) / axes[1].block + step->taps / row_taps + 2
                             : step->taps;
    const double terms = (double)(taps * step->window.group_channels + 2 * step->out_phases);
    const double computing = (double)(step->unit_groups * axes[0].block * runs) *
                             (vectors * terms * (double)step->group_outputs * (rows == 1 ? 0.8 : 0.63) + 60);
    const double in_rows = (double)(step->in_phases * (axes[0].block + axes[0].halo) * (axes[1].block + axes[1].halo));
    const double reading = copying_cycles(step, &step->in_layout, x->in_step, x->block + x->halo,
                                          step->unit_groups * step->window.group_channels);
    const double writing =
        copying_cycles(step, &step->out_layout, x->out_step, x->block, step->unit_groups * step->group_outputs);
    return (double)count_units(step) *
           (computing + in_rows * reading + 150 * (double)(step->in_phases + step->out_phases) +
            (double)(step->out_phases * axes[0].block * axes[1].block) * writing);
}

/* What the node costs with vectors of channels, including the transposes that this step would absorb. */
static double channels_last_cycles(const hx_cpu_planner *planner, const hx_planar_step *step) {
    const hx_node *node = step->node;
    const int64_t lanes = step->kernels->lanes, channels = hx_dim(node->out[0], -1),
                  inputs = step->window.group_channels;
    const double pixels = (double)hx_count(node->out[0]) / (double)channels,
                 vectors = (double)hx_ceil_div(channels, lanes);
    bool transposes_input = step->in_layout.strides[HX_CHANNEL_AXIS] != 1 && step->window.channels > 1;
    double cycles;
    hx_cpu_gemm gemm;
    if (node->op == HX_OP_CONV_TRANSPOSE) {
        if (step->groups > 1) return INFINITY;
        const double depth = (double)(step->taps * inputs) / (double)step->out_phases;
        cycles = pixels * (depth * (0.56 * vectors + 2.0 / (double)lanes) + 3 * vectors + 8);
    } else if (inputs == 1 && step->group_outputs == 1) {
        cycles = pixels * vectors * ((double)step->taps * (channels < lanes ? 2 : 0.7) + 2);
    } else {
        if (hx_thin_products.suits(planner, node)) return 0;
        hx_cpu_describe_gemm(planner, node, &gemm);
        cycles = hx_cpu_gemm_cycles(&gemm) * (step->group_outputs <= lanes ? 1.2 : 1.05);
        if (gemm.left_kind == HX_LEFT_LINES) transposes_input = false;
        if (gemm.left_kind == HX_LEFT_PATCHES) {
            const int64_t joined = step->groups == 1 ? step->window.axes[2].kernel : 1, stretches = step->taps / joined;
            cycles +=
                pixels * (double)(step->groups * stretches) * (1.5 * (double)hx_ceil_div(joined * inputs, lanes) + 3);
        }
        if (step->group_outputs % lanes) cycles += pixels * (double)step->groups * 4;
        cycles = fmin(cycles, hx_best_tiling(&gemm).cycles);
    }
    const int64_t transposed =
        (transposes_input ? hx_count(node->in[0]) : 0) + (step->permuted ? hx_count(node->out[0]) : 0);
    return cycles + 1.5 * transposing_cycles(step->kernels) * (double)transposed;
}

static bool takes_planar(const hx_node *node) {
    if (node->op == HX_OP_AVG_POOL && !node->attr.window.counts_padding) { /* then every window must be whole */
        for (int i = 0; i < HX_MAX_SPATIAL; i++) {
            if (node->attr.window.pad_before[i] || node->attr.window.pad_after[i]) return false;
        }
    }
    bool is_pool = node->op == HX_OP_MAX_POOL || node->op == HX_OP_AVG_POOL;
    bool is_convolution =
        (node->op == HX_OP_CONV || node->op == HX_OP_CONV_TRANSPOSE) && hx_count(node->in[1]) <= INT32_MAX;
    return (is_pool || is_convolution) && hx_cpu_is_float_node(node) && hx_cpu_has_few_phases(node);
}

static bool suits_planar(const hx_cpu_planner *planner, const hx_node *node) {
    hx_planar_step step;
    if (node->input_count > 1 && hx_held_dtype(node->in[1]) != HX_F32) return false;
    /* Terms are added one by one. A longer sum is left to the product, which adds in runs. */
    if (node->input_count > 1 && hx_count(node->in[1]) / hx_dim(node->in[1], 0) > HX_MOST_FLOAT_TERMS) return false;
    return describe_planar(planner, node, &step) && planar_cycles(&step) < channels_last_cycles(planner, &step);
}

/* Lists each output phase's terms, a channel at a time. A separable pool has those of its first row, and then the
 * first of each row. */
static void list_terms(hx_cpu_planner *planner, hx_planar_step *step) {
    const int64_t inputs = step->window.group_channels;
    hx_planar_term *terms = hx_cpu_plan_memory(planner, step->taps * inputs, sizeof *terms);
    int64_t *ends = hx_cpu_plan_memory(planner, step->out_phases, sizeof *ends), count = 0;
    step->terms = terms, step->phase_ends = ends;
    for (int64_t phase = 0; terms && ends && phase < step->out_phases; ends[phase++] = count) {
        const int64_t first = count;
        for (int64_t tap = 0; tap < step->taps; tap++) {
            int64_t rest = tap, offset = 0, tap_phase = 0, phases = 1;
            for (int i = HX_MAX_SPATIAL - 1; i >= 0; rest /= step->window.axes[i--].kernel) {
                int64_t own_phase;
                offset += shift_of(step, i, rest % step->window.axes[i].kernel, &own_phase) * step->axes[i].pitch;
                tap_phase += own_phase * phases;
                phases *= step->axes[i].in_phases * step->axes[i].out_step;
            }
            if (step->out_phases == 1) offset += tap_phase * step->plane_floats;
            if (step->is_separable) {
                const int64_t row_taps = step->window.axes[2].kernel;
                if (tap < row_taps) terms[tap].offset = (int32_t)offset, count++;
                if (tap % row_taps == 0) terms[row_taps + tap / row_taps].offset = (int32_t)offset, count++;
            } else if (step->out_phases == 1 || tap_phase == phase)
                terms[count++] = (hx_planar_term){(int32_t)offset, step->weights.base ? (int32_t)(tap * inputs) : 0};
        }
        const int64_t taps = count - first;
        for (; count < first + taps * inputs; count++) {
            const hx_planar_term previous = terms[count - taps];
            terms[count] = (hx_planar_term){previous.offset + (int32_t)step->channel_floats, previous.weight + 1};
        }
    }
}

static void plan_planar(hx_cpu_planner *planner, const hx_node *node) {
    hx_planar_step step;
    describe_planar(planner, node, &step);
    hx_cpu_take_epilogue(planner, &step.epilogue, !step.permuted);
    if (step.permuted) {
        hx_cpu_absorb_up_to(planner, step.epilogue.result, step.permuted);
        step.epilogue.out = hx_cpu_write(planner, step.permuted);
    } else {
        int64_t stride = step.epilogue.out_stride;
        for (int i = HX_MAX_SPATIAL - 1; i >= 0; stride *= step.window.axes[i--].out_length)
            step.out_layout.strides[i] = stride;
        step.out_layout.image_stride = stride;
    }
    hx_cpu_read_view(planner, &step.in);
    hx_cpu_read_view(planner, &step.weights);
    hx_cpu_read_view(planner, &step.bias);
    list_terms(planner, &step);
    const int64_t floats =
        hx_planes_floats(&step) + (step.unit_groups * hx_planar_rows(&step) + step.is_separable) * step.sum_floats;
    HX_ADD_STEP(planner, "planar", hx_run_planar, &step, .units = count_units(&step), .cycles = planar_cycles(&step),
                .scratch_bytes = floats * sizeof(float));
}

const hx_cpu_family hx_float_planar = {takes_planar, plan_planar, suits_planar};
