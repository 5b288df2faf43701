/* Runs the planar step. */
#include "cpu/steps/f32/planar_step.h"

#include <math.h>

/* The part of a tensor that one phase of a block covers. */
typedef struct plane_box {
    int64_t lengths[HX_MAX_SPATIAL], steps[HX_MAX_SPATIAL];
    int64_t tensor_offset, plane_offset;
} plane_box;

/* Copies channels between a tensor and planes that lie `plane_stride` apart. */
static void copy_box(const hx_planar_step *step, const hx_image_layout *layout, const plane_box *box, float *tensor,
                     float *planes, int64_t plane_stride, int64_t channels, bool to_planes) {
    const int64_t *lengths = box->lengths, *strides = layout->strides, row_pitch = step->axes[1].pitch;
    const int64_t row_stride = strides[1] * box->steps[1], pixel_stride = strides[2] * box->steps[2];
    if (lengths[1] <= 0 || lengths[2] <= 0) return;
    for (int64_t z = 0; z < lengths[0]; z++) {
        for (int64_t i = 0; i < (layout->is_planar ? channels : lengths[1]); i++) {
            float *pixels = tensor + box->tensor_offset + z * strides[0] * box->steps[0] +
                            i * (layout->is_planar ? strides[HX_CHANNEL_AXIS] : row_stride);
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
static plane_box box_of(const hx_planar_step *step, const int64_t *corner, int64_t phase, bool is_input) {
    const hx_image_layout *layout = is_input ? &step->in_layout : &step->out_layout;
    plane_box box = {0};
    for (int i = HX_MAX_SPATIAL - 1; i >= 0; i--) {
        const hx_planar_axis *axis = &step->axes[i];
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

static bool has_padding(const hx_planar_step *step, const int64_t *corner) {
    for (int i = 0; i < HX_MAX_SPATIAL; i++) {
        const hx_planar_axis *axis = &step->axes[i];
        const int64_t last = (corner[i] + axis->block + axis->halo - 1) * axis->in_step + axis->in_phases - 1;
        if (corner[i] * axis->in_step + axis->origin < 0 || last + axis->origin >= step->window.axes[i].length)
            return true;
    }
    return false;
}

static void slide_along_rows(const hx_planar_step *step, const float *plane, float *out) {
    static const float one = 1;
    step->kernels->multiply_planes(&(hx_planar_product){.out = {out, 0, 1, step->plane_floats - step->axes[2].halo},
                                                        .planes = plane,
                                                        .terms = step->terms,
                                                        .term_count = step->window.axes[2].kernel,
                                                        .weights = {step->node->op == HX_OP_AVG_POOL ? &one : NULL}});
}

static void compute_phase(const hx_planar_step *step, const hx_cpu_worker *worker, const plane_box *box, int64_t phase,
                          int64_t first_group, int64_t groups) {
    float *planes = worker->scratch, *sums = planes + hx_planes_floats(step);
    float *row_pools = sums + step->unit_groups * hx_planar_rows(step) * step->sum_floats;
    const int64_t first_term = step->is_separable ? step->window.axes[2].kernel
                               : phase            ? step->phase_ends[phase - 1]
                                                  : 0;
    const int64_t row_pitch = step->axes[1].pitch, inputs = step->window.group_channels;
    const int64_t rows = step->joins_rows ? 1 : box->lengths[1], filter = step->taps * inputs;
    hx_planar_product product = {
        .out = {NULL, step->sum_floats, hx_planar_rows(step), (box->lengths[1] - rows) * row_pitch + box->lengths[2]},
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
                product.out.data = sums + group * hx_planar_rows(step) * step->sum_floats + offset;
                step->kernels->multiply_planes(&product);
            }
        }
    }
}

static void finish_rows(const hx_planar_step *step, const hx_cpu_worker *worker, int64_t image, const int64_t *corner,
                        int64_t channel, int64_t channels) {
    const hx_cpu_window_axis *axes = step->window.axes;
    int64_t first[HX_MAX_SPATIAL], end[HX_MAX_SPATIAL];
    for (int i = 0; i < HX_MAX_SPATIAL; i++) {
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

void hx_run_planar(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const hx_planar_step *step = state;
    const int64_t across = hx_ceil_div(step->groups, step->unit_groups), inputs = step->window.group_channels;
    const float padding = step->node->op == HX_OP_MAX_POOL ? -INFINITY : 0;
    float *planes = worker->scratch, *sums = planes + hx_planes_floats(step);
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t group = unit % across * step->unit_groups,
                      groups = HX_MIN(step->unit_groups, step->groups - group);
        int64_t image = unit / across, corner[HX_MAX_SPATIAL];
        for (int i = HX_MAX_SPATIAL - 1; i >= 0; image /= step->axes[i--].blocks)
            corner[i] = image % step->axes[i].blocks * step->axes[i].block;
        /* The copies leave the padding alone, and it is the same for all the groups of a block. */
        if (unit == first || (group == 0 && has_padding(step, corner)))
            step->kernels->copy(&(hx_block){planes, 0, 1, hx_planes_floats(step)},
                                &(hx_source_block){&padding, 0, true});

        const hx_image_layout *layout = &step->in_layout;
        float *in = hx_cpu_view_floats(worker, &step->in) + image * layout->image_stride +
                    group * inputs * layout->strides[HX_CHANNEL_AXIS];
        for (int64_t phase = 0; phase < step->in_phases; phase++) {
            plane_box box = box_of(step, corner, phase, true);
            copy_box(step, layout, &box, in, planes + phase * step->plane_floats, step->channel_floats, groups * inputs,
                     true);
        }
        layout = &step->out_layout;
        const int64_t channel = group * step->group_outputs, channels = groups * step->group_outputs;
        float *out = (float *)hx_cpu_address(worker, step->epilogue.out) + image * layout->image_stride +
                     channel * layout->strides[HX_CHANNEL_AXIS];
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
