/* Convolutions and pools with vectors of neighbouring positions, for when a vector of channels would be mostly empty:
 * few channels in a group, few output channels, or a depthwise layer whose tensors are in PyTorch's layout.
 *
 * A block of the input is copied into padded planes, one for each channel and each phase of the stride. Every tap is
 * then a fixed offset into the planes, whatever the stride, the dilation and the number of axes. Rows follow each other
 * in a plane, so the kernel runs on through the padding, and the results there are dropped. A transposed convolution
 * splits its result into phases instead, and each phase has its own taps. The copies take either layout, so the step
 * absorbs the permutes around it. Weights are read as they are stored.
 *
 * A unit is one block of positions for a few groups. */
#include "cpu/kernels/f32/planar.h"

#include <math.h>
#include <string.h>

#include "cpu/steps/f32/gemm.h"
#include "ir/constant.h"

#define AXES HX_MAX_SPATIAL
#define CHANNELS AXES /* the index of the channels' stride, after those of the spatial axes */

/* Tuned on Zen 3. */
#define BLOCK_FLOATS (56 * 1024)
#define BLOCK_POSITIONS 4096
#define FEWEST_BLOCK_POSITIONS 192
#define FEWEST_UNITS 8
#define MOST_SCRATCH_FLOATS (1 << 24)
#define LINE_CHANNELS 16 /* a unit takes about this many channels, to use whole cache lines */

/* Position p of a phase is at p * step + phase in the tensor. Only one of the two steps is above 1. */
typedef struct planar_axis {
    int64_t in_step, in_phases, out_step;
    int64_t origin; /* the input position of the first element of the first plane */
    int64_t halo;   /* how many more input positions than output positions a block has */
    int64_t positions, block, blocks;
    int64_t pitch; /* in a plane */
} planar_axis;

/* Strides for the depth, height, width and channel axes, and for the images. */
typedef struct image_layout {
    int64_t strides[AXES + 1], image_stride;
    bool is_planar; /* copied a channel at a time, and not transposed */
} image_layout;

typedef struct planar_step {
    const hx_node *node;
    const hx_float_kernels *kernels;
    hx_cpu_window window;
    planar_axis axes[AXES];
    hx_cpu_view in, weights, bias;
    hx_cpu_epilogue epilogue;
    const hx_value *permuted; /* if not NULL, the result is written as this later value */
    image_layout in_layout, out_layout;
    int64_t groups, group_outputs, unit_groups;
    int64_t taps, in_phases, out_phases;
    int64_t plane_floats, channel_floats, sum_floats;
    bool joins_rows; /* false if so much padding lies between rows that each is computed by itself */
    /* A transposed convolution with one output channel may have the same terms in all the phases of a row, with the
     * next tap's weights. The kernel then takes that many phases as if they were channels. Otherwise this is 1. */
    int64_t joined_phases;
    bool is_separable; /* a pool that slides along the rows first, and then across them */
    float averaging;
    const hx_planar_term *terms;
    const int64_t *phase_ends; /* in `terms` */
} planar_step;

/* The part of a tensor that one phase of a block covers. */
typedef struct plane_box {
    int64_t lengths[AXES], steps[AXES];
    int64_t tensor_offset, plane_offset;
} plane_box;

/* Copies channels between a tensor and planes that lie `plane_stride` apart. */
static void copy_box(const planar_step *step, const image_layout *layout, const plane_box *box, float *tensor,
                     float *planes, int64_t plane_stride, int64_t channels, bool to_planes) {
    const int64_t *lengths = box->lengths, *strides = layout->strides, row_pitch = step->axes[1].pitch;
    const int64_t row_stride = strides[1] * box->steps[1], pixel_stride = strides[2] * box->steps[2];
    if (lengths[1] <= 0 || lengths[2] <= 0) return;
    for (int64_t z = 0; z < lengths[0]; z++) {
        for (int64_t i = 0; i < (layout->is_planar ? channels : lengths[1]); i++) {
            float *pixels = tensor + box->tensor_offset + z * strides[0] * box->steps[0] +
                            i * (layout->is_planar ? strides[CHANNELS] : row_stride);
            float *plane = planes + box->plane_offset + z * step->axes[0].pitch +
                           i * (layout->is_planar ? plane_stride : row_pitch);
            if (layout->is_planar) {
                step->kernels->copy_spaced(
                    to_planes ? &(hx_spaced_copy){{plane, row_pitch, lengths[1], lengths[2]},
                                                  {pixels, row_stride},
                                                  1,
                                                  pixel_stride}
                              : &(hx_spaced_copy){
                                    {pixels, row_stride, lengths[1], lengths[2]}, {plane, row_pitch}, pixel_stride, 1});
            } else if (to_planes) {
                step->kernels->transpose(&(hx_block){plane, plane_stride, channels, lengths[2]},
                                         &(hx_source_block){pixels, pixel_stride});
            } else {
                step->kernels->transpose(&(hx_block){pixels, pixel_stride, lengths[2], channels},
                                         &(hx_source_block){plane, plane_stride});
            }
        }
    }
}

/* Where one phase of the block that starts at `corner` lies, in the input or in the result. */
static plane_box box_of(const planar_step *step, const int64_t *corner, int64_t phase, bool is_input) {
    const image_layout *layout = is_input ? &step->in_layout : &step->out_layout;
    plane_box box = {0};
    for (int i = AXES - 1; i >= 0; i--) {
        const planar_axis *axis = &step->axes[i];
        const int64_t phases = is_input ? axis->in_phases : axis->out_step,
                      by = is_input ? axis->in_step : axis->out_step;
        const int64_t start = corner[i] * by + phase % phases + (is_input ? axis->origin : 0);
        const int64_t length = is_input ? step->window.axes[i].length : step->window.axes[i].out_length;
        const int64_t first = start < 0 ? hx_ceil_div(-start, by) : 0;
        box.lengths[i] = HX_MIN(axis->block + (is_input ? axis->halo : 0), hx_ceil_div(length - start, by)) - first;
        box.steps[i] = by;
        box.tensor_offset += (start + first * by) * layout->strides[i];
        box.plane_offset += first * axis->pitch;
        phase /= phases;
    }
    return box;
}

static bool has_padding(const planar_step *step, const int64_t *corner) {
    for (int i = 0; i < AXES; i++) {
        const planar_axis *axis = &step->axes[i];
        const int64_t last = (corner[i] + axis->block + axis->halo - 1) * axis->in_step + axis->in_phases - 1;
        if (corner[i] * axis->in_step + axis->origin < 0 || last + axis->origin >= step->window.axes[i].length)
            return true;
    }
    return false;
}

static int64_t planes_floats(const planar_step *step) {
    return step->unit_groups * step->window.group_channels * step->channel_floats +
           HX_PLANAR_SLACK * step->kernels->lanes;
}

static int64_t kernel_rows(const planar_step *step) { return step->group_outputs * step->joined_phases; }

static void slide_along_rows(const planar_step *step, const float *plane, float *out) {
    static const float one = 1;
    step->kernels->multiply_planes(&(hx_planar_product){.out = {out, 0, 1, step->plane_floats - step->axes[2].halo},
                                                        .planes = plane,
                                                        .terms = step->terms,
                                                        .term_count = step->window.axes[2].kernel,
                                                        .weights = {step->node->op == HX_OP_AVG_POOL ? &one : NULL}});
}

static void compute_phase(const planar_step *step, const hx_cpu_worker *worker, const plane_box *box, int64_t phase,
                          int64_t first_group, int64_t groups) {
    float *planes = worker->scratch, *sums = planes + planes_floats(step);
    float *row_pools = sums + step->unit_groups * kernel_rows(step) * step->sum_floats;
    const int64_t first_term = step->is_separable ? step->window.axes[2].kernel
                               : phase            ? step->phase_ends[phase - 1]
                                                  : 0;
    const int64_t row_pitch = step->axes[1].pitch, inputs = step->window.group_channels;
    const int64_t rows = step->joins_rows ? 1 : box->lengths[1], filter = step->taps * inputs;
    hx_planar_product product = {
        .out = {NULL, step->sum_floats, kernel_rows(step), (box->lengths[1] - rows) * row_pitch + box->lengths[2]},
        .terms = step->terms + first_term,
        .term_count = step->phase_ends[phase] - first_term,
        .weights = {step->node->op == HX_OP_AVG_POOL ? &step->averaging : NULL,
                    step->joined_phases > 1 ? inputs : filter},
        .bias = {.stride = step->joined_phases == 1},
        .bounds = step->epilogue.bounds,
    };
    for (int64_t group = 0; group < groups; group++) {
        const int64_t channel = (first_group + group) * step->group_outputs;
        const float *from = planes + group * inputs * step->channel_floats;
        if (step->weights.base) product.weights.data = hx_cpu_view_floats(worker, &step->weights) + channel * filter;
        product.bias.data = hx_cpu_bias_from(&step->bias, worker, channel);
        if (step->is_separable) {
            slide_along_rows(step, from, row_pools);
            from = row_pools;
        }
        for (int64_t z = 0; z < box->lengths[0]; z++) {
            for (int64_t y = 0; y < rows; y++) {
                const int64_t offset = z * step->axes[0].pitch + y * row_pitch;
                product.planes = from + offset;
                product.out.data = sums + group * kernel_rows(step) * step->sum_floats + offset;
                step->kernels->multiply_planes(&product);
            }
        }
    }
}

static void finish_rows(const planar_step *step, const hx_cpu_worker *worker, int64_t image, const int64_t *corner,
                        int64_t channel, int64_t channels) {
    const hx_cpu_window_axis *axes = step->window.axes;
    int64_t first[AXES], end[AXES];
    for (int i = 0; i < AXES; i++) {
        first[i] = corner[i] * step->axes[i].out_step;
        end[i] = HX_MIN(first[i] + step->axes[i].block * step->axes[i].out_step, axes[i].out_length);
    }
    for (int64_t z = first[0]; z < end[0]; z++) {
        for (int64_t y = first[1]; y < end[1]; y++) {
            int64_t pixel = ((image * axes[0].out_length + z) * axes[1].out_length + y) * axes[2].out_length + first[2];
            hx_block row = hx_cpu_result_block(&step->epilogue, worker, pixel, channel, end[2] - first[2], channels);
            hx_cpu_finish_block(&step->epilogue, worker, &row, pixel, channel);
        }
    }
}

static void run_planar(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const planar_step *step = state;
    const int64_t across = hx_ceil_div(step->groups, step->unit_groups), inputs = step->window.group_channels;
    const float padding = step->node->op == HX_OP_MAX_POOL ? -INFINITY : 0;
    float *planes = worker->scratch, *sums = planes + planes_floats(step);
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t group = unit % across * step->unit_groups,
                      groups = HX_MIN(step->unit_groups, step->groups - group);
        int64_t image = unit / across, corner[AXES];
        for (int i = AXES - 1; i >= 0; image /= step->axes[i--].blocks)
            corner[i] = image % step->axes[i].blocks * step->axes[i].block;
        /* The copies leave the padding alone, and it is the same for all the groups of a block. */
        if (unit == first || (group == 0 && has_padding(step, corner)))
            step->kernels->copy(&(hx_block){planes, 0, 1, planes_floats(step)}, &(hx_source_block){&padding, 0, true});

        const image_layout *layout = &step->in_layout;
        float *in = hx_cpu_view_floats(worker, &step->in) + image * layout->image_stride +
                    group * inputs * layout->strides[CHANNELS];
        for (int64_t phase = 0; phase < step->in_phases; phase++) {
            plane_box box = box_of(step, corner, phase, true);
            copy_box(step, layout, &box, in, planes + phase * step->plane_floats, step->channel_floats, groups * inputs,
                     true);
        }
        layout = &step->out_layout;
        const int64_t channel = group * step->group_outputs, channels = groups * step->group_outputs;
        float *out = (float *)hx_cpu_address(worker, step->epilogue.out) + image * layout->image_stride +
                     channel * layout->strides[CHANNELS];
        for (int64_t phase = 0; phase < step->out_phases; phase++) {
            plane_box box = box_of(step, corner, phase, false);
            if (box.lengths[1] <= 0 || box.lengths[2] <= 0) continue;
            const int64_t joined = phase % step->joined_phases;
            if (joined == 0) compute_phase(step, worker, &box, phase, group, groups);
            copy_box(step, layout, &box, out, sums + joined * step->sum_floats, step->joined_phases * step->sum_floats,
                     channels, false);
        }
        if (step->epilogue.link_count > 0) finish_rows(step, worker, image, corner, channel, channels);
    }
}

static image_layout layout_of(const hx_value *value, const int64_t *strides) {
    const int rank = hx_rank(value);
    image_layout layout = {.image_stride = strides[0]};
    for (int i = 1; i < rank; i++) layout.strides[AXES + 1 - rank + i] = strides[i];
    layout.is_planar = layout.strides[CHANNELS] != 1 || hx_dim(value, -1) < 4;
    return layout;
}

/* Finds a permute after the result, perhaps behind a reshape, that makes the result's rows contiguous. */
static void describe_permuted_result(const hx_cpu_planner *planner, planar_step *step) {
    const hx_value *result = step->epilogue.result, *out = step->node->out[0];
    const hx_node *first = hx_cpu_only_user(planner, result);
    const hx_node *permute = first && first->op == HX_OP_RESHAPE ? hx_cpu_only_user(planner, first->out[0]) : first;
    if (step->epilogue.link_count > 0 || !permute || permute->op != HX_OP_PERMUTE) return;
    hx_cpu_view permuted = hx_cpu_dense_view(permute->out[0]), view = {0};
    for (int i = 0; i < hx_rank(permute->out[0]); i++)
        view.strides[permute->attr.permute.axes[i]] = permuted.strides[i];
    if (!hx_strides_reshape(view.strides, &permute->in[0]->type.shape, &out->type.shape)) return;
    if (view.strides[hx_rank(out) - 2] != 1) return;
    step->permuted = permute->out[0];
    step->out_layout = layout_of(out, view.strides);
}

/* A tap's phase, and how far its input lies from the output's position in a plane. */
static int64_t shift_of(const planar_step *step, int i, int64_t tap, int64_t *out_phase) {
    const hx_cpu_window_axis *axis = &step->window.axes[i];
    if (step->node->op == HX_OP_CONV_TRANSPOSE)
        return hx_cpu_transposed_shift(axis, tap, out_phase) - step->axes[i].origin;
    *out_phase = tap * axis->dilation % axis->stride;
    return tap * axis->dilation / axis->stride;
}

static void describe_axis(planar_step *step, int i) {
    const hx_cpu_window_axis *window = &step->window.axes[i];
    planar_axis *axis = &step->axes[i];
    int64_t phase;
    if (step->node->op == HX_OP_CONV_TRANSPOSE) {
        *axis = (planar_axis){1, 1, window->stride, hx_cpu_transposed_shift(window, window->kernel - 1, &phase)};
        axis->halo = shift_of(step, i, 0, &phase);
    } else {
        *axis = (planar_axis){window->stride, HX_MIN(window->stride, hx_cpu_window_span(window, 1)), 1,
                              -window->pad_before};
        axis->halo = shift_of(step, i, window->kernel - 1, &phase);
    }
    axis->block = axis->positions = hx_ceil_div(window->out_length, axis->out_step);
    step->taps *= window->kernel;
    step->in_phases *= axis->in_phases;
    step->out_phases *= axis->out_step;
}

static int64_t count_units(const planar_step *step) {
    const planar_axis *axes = step->axes;
    return step->window.images * axes[0].blocks * axes[1].blocks * axes[2].blocks *
           hx_ceil_div(step->groups, step->unit_groups);
}

/* Halves the block, along the axis where that adds the least halo, until it fits the cache and threads can share the
 * units. False if even then it is too large. Strides get an odd number of cache lines, to spread over the cache. */
static bool choose_block(planar_step *step) {
    const int64_t line = hx_aligned_floats(1), slack = HX_PLANAR_SLACK * step->kernels->lanes;
    for (;;) {
        double floats = 1, least_cost = INFINITY;
        int64_t positions = 1;
        planar_axis *halved = NULL;
        for (planar_axis *axis = step->axes + AXES - 1; axis >= step->axes; axis--) {
            axis->blocks = hx_ceil_div(axis->positions, axis->block);
            axis->pitch = (int64_t)fmin(floats, MOST_SCRATCH_FLOATS);
            floats *= (double)(axis->block + axis->halo);
            positions *= axis->block;
            double cost = (double)(axis->halo + (axis == &step->axes[2] ? 4 * line : 0)) / (double)axis->block;
            if (axis->block > 1 && cost <= least_cost) halved = axis, least_cost = cost;
        }
        const double scratch =
            floats * (double)(step->unit_groups * (step->window.group_channels * step->in_phases + kernel_rows(step)));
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

static bool describe_planar(const hx_cpu_planner *planner, const hx_node *node, planar_step *step) {
    *step =
        (planar_step){node, hx_cpu_floats(planner), hx_cpu_window_of(node), .taps = 1, .in_phases = 1, .out_phases = 1};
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
    for (int i = 0; i < AXES; i++) describe_axis(step, i);
    step->averaging = 1 / (float)step->taps;
    const hx_cpu_window_axis *width = &step->window.axes[2];
    const bool joins_phases = node->op == HX_OP_CONV_TRANSPOSE && step->group_outputs == 1 && width->dilation == 1 &&
                              width->kernel % width->stride == 0 && width->pad_before % width->stride == 0;
    step->joined_phases = joins_phases ? width->stride : 1;
    step->is_separable = !step->weights.base && step->in_phases == 1 && width->kernel > 1 && step->taps > width->kernel;
    if (!choose_block(step)) return false;
    const int64_t tile = HX_PLANAR_VECTORS(HX_MIN(kernel_rows(step), HX_PLANAR_ROWS)) * step->kernels->lanes;
    step->joins_rows = step->axes[1].pitch <= (int64_t)hx_round_up(step->axes[2].block, tile) + step->kernels->lanes;
    return true;
}

/* The costs from here on are in cycles on Zen 3. */
static double transposing_cycles(const hx_float_kernels *kernels) { return 4.0 / kernels->lanes; }

static double copying_cycles(const planar_step *step, const image_layout *layout, int64_t by, int64_t row,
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

static double planar_cycles(const planar_step *step) {
    const planar_axis *axes = step->axes, *x = &axes[2];
    const int64_t rows = HX_MIN(kernel_rows(step), HX_PLANAR_ROWS), lanes = step->kernels->lanes;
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
static double channels_last_cycles(const hx_cpu_planner *planner, const planar_step *step) {
    const hx_node *node = step->node;
    const int64_t lanes = step->kernels->lanes, channels = hx_dim(node->out[0], -1),
                  inputs = step->window.group_channels;
    const double pixels = (double)hx_count(node->out[0]) / (double)channels,
                 vectors = (double)hx_ceil_div(channels, lanes);
    bool transposes_input = step->in_layout.strides[CHANNELS] != 1 && step->window.channels > 1;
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
        cycles = fmin(cycles, hx_cpu_winograd_cycles(&gemm));
    }
    const int64_t transposed =
        (transposes_input ? hx_count(node->in[0]) : 0) + (step->permuted ? hx_count(node->out[0]) : 0);
    return cycles + 1.5 * transposing_cycles(step->kernels) * (double)transposed;
}

static bool takes_planar(const hx_node *node) {
    if (node->op == HX_OP_AVG_POOL && !node->attr.window.counts_padding) { /* then every window must be whole */
        for (int i = 0; i < AXES; i++) {
            if (node->attr.window.pad_before[i] || node->attr.window.pad_after[i]) return false;
        }
    }
    bool is_pool = node->op == HX_OP_MAX_POOL || node->op == HX_OP_AVG_POOL;
    bool is_convolution =
        (node->op == HX_OP_CONV || node->op == HX_OP_CONV_TRANSPOSE) && hx_count(node->in[1]) <= INT32_MAX;
    return (is_pool || is_convolution) && hx_cpu_is_float_node(node) && hx_cpu_has_few_phases(node);
}

static bool suits_planar(const hx_cpu_planner *planner, const hx_node *node) {
    planar_step step;
    if (node->input_count > 1 && hx_held_dtype(node->in[1]) != HX_F32) return false;
    /* Terms are added one by one. A longer sum is left to the product, which adds in runs. */
    if (node->input_count > 1 && hx_count(node->in[1]) / hx_dim(node->in[1], 0) > HX_MOST_FLOAT_TERMS) return false;
    return describe_planar(planner, node, &step) && planar_cycles(&step) < channels_last_cycles(planner, &step);
}

/* Lists each output phase's terms, a channel at a time. A separable pool has those of its first row, and then the
 * first of each row. */
static void list_terms(hx_cpu_planner *planner, planar_step *step) {
    const int64_t inputs = step->window.group_channels;
    hx_planar_term *terms = hx_cpu_plan_memory(planner, step->taps * inputs, sizeof *terms);
    int64_t *ends = hx_cpu_plan_memory(planner, step->out_phases, sizeof *ends), count = 0;
    step->terms = terms, step->phase_ends = ends;
    for (int64_t phase = 0; terms && ends && phase < step->out_phases; ends[phase++] = count) {
        const int64_t first = count;
        for (int64_t tap = 0; tap < step->taps; tap++) {
            int64_t rest = tap, offset = 0, tap_phase = 0, phases = 1;
            for (int i = AXES - 1; i >= 0; rest /= step->window.axes[i--].kernel) {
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
    planar_step step;
    describe_planar(planner, node, &step);
    hx_cpu_take_epilogue(planner, &step.epilogue, !step.permuted);
    if (step.permuted) {
        for (const hx_value *value = step.epilogue.result; value != step.permuted;) {
            const hx_node *view = hx_cpu_only_user(planner, value);
            hx_cpu_absorb(planner, view);
            value = view->out[0];
        }
        step.epilogue.out = hx_cpu_write(planner, step.permuted);
    } else {
        int64_t stride = step.epilogue.out_stride;
        for (int i = AXES - 1; i >= 0; stride *= step.window.axes[i--].out_length) step.out_layout.strides[i] = stride;
        step.out_layout.image_stride = stride;
    }
    hx_cpu_read_view(planner, &step.in);
    hx_cpu_read_view(planner, &step.weights);
    hx_cpu_read_view(planner, &step.bias);
    list_terms(planner, &step);
    const int64_t floats =
        planes_floats(&step) + (step.unit_groups * kernel_rows(&step) + step.is_separable) * step.sum_floats;
    HX_ADD_STEP(planner, "planar", run_planar, &step, .units = count_units(&step), .cycles = planar_cycles(&step),
                .scratch_bytes = floats * sizeof(float));
}

const hx_cpu_family hx_float_planar = {takes_planar, plan_planar, suits_planar};
