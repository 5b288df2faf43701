#include "cpu/integer_forms.h"

#include <string.h>

#include "cpu/steps/int/common.h"
#include "cpu/steps/window.h"
#include "ir/formulas.h"
#include "reference/reference.h"

/* A nearest-neighbour resize is a gather along each axis. The inner axes go first, while the tensor is small. */
static hx_value *emit_gathers(hx_builder *b, const hx_node *node, hx_value *x) {
    for (int axis = hx_rank(x) - 2; axis > 0; axis--) {
        const int64_t length = hx_dim(node->out[0], axis);
        void *positions;
        hx_value *indices = hx_new_constant(b, (hx_type){HX_I64, HX_SHAPE(length)}, &positions);
        for (int64_t i = 0; positions && i < length; i++)
            ((int64_t *)positions)[i] = hx_resize_taps(node, axis - 1, i).position[0];
        x = hx_gather(b, x, indices, axis);
    }
    return x;
}

/* A transposed convolution at stride s has s "phases" along each axis: the results whose positions are equal modulo s.
 * Each phase is a plain convolution with every s-th tap, in reverse order. So one convolution computes all the phases,
 * as further channels, and a permute then interleaves them. */
typedef struct phased_window {
    hx_cpu_window window;
    int64_t taps[HX_MAX_SPATIAL], all_taps, phases; /* the taps are those of one phase */
} phased_window;

/* False if over half of the phases' taps would be zeros. */
static bool find_phases(const hx_node *node, phased_window *p) {
    hx_node plain = *node;
    plain.op = HX_OP_CONV;
    if (node->attr.window.groups != 1 || !hx_is_integer_layer(&plain)) return false;
    if (node->in[1]->type.quant->block || node->in[1]->type.quant->is_packed) return false;
    *p = (phased_window){hx_cpu_window_of(node), .all_taps = 1, .phases = 1};
    double growth = 1;
    for (int i = 0; i < HX_MAX_SPATIAL; i++) {
        const hx_cpu_window_axis *axis = &p->window.axes[i];
        p->taps[i] = hx_ceil_div(axis->kernel, axis->stride);
        growth *= (double)p->taps[i] * (double)axis->stride / (double)axis->kernel;
        if (axis->dilation != 1 || growth > 2) return false;
        p->all_taps *= p->taps[i];
        p->phases *= axis->stride;
    }
    return true;
}

/* The index in the whole window of a phase's tap, or -1 if it lies beyond the window. */
static int64_t whole_tap(const phased_window *p, int64_t phase, int64_t tap) {
    int64_t index = 0, span = 1;
    for (int i = HX_MAX_SPATIAL - 1; i >= 0; i--) {
        const hx_cpu_window_axis *axis = &p->window.axes[i];
        int64_t at = phase % axis->stride + (p->taps[i] - 1 - tap % p->taps[i]) * axis->stride;
        if (at >= axis->kernel) return -1;
        index += at * span;
        span *= axis->kernel;
        phase /= axis->stride, tap /= p->taps[i];
    }
    return index;
}

/* Makes the weight and the bias of the convolution that computes all the phases. */
static void emit_phase_weights(hx_builder *b, const hx_node *node, const phased_window *p, hx_value **out) {
    const hx_value *weight = node->in[1];
    const int64_t columns = hx_dim(weight, 0), depth = hx_dim(weight, -1), channels = p->phases * columns;
    hx_type type = weight->type;
    type.shape.dims[0] = channels;
    for (int axis = 2; axis < type.shape.rank; axis++)
        type.shape.dims[type.shape.rank - axis] = p->taps[HX_MAX_SPATIAL + 1 - axis];

    hx_quant *quant = hx_arena_copy(&b->ir->arena, type.quant, 1, sizeof *quant);
    float *scales = HX_NEW(&b->ir->arena, float, (size_t)channels);
    if (!quant || !scales) {
        out[0] = out[1] = hx_builder_fail_memory(b);
        return;
    }
    for (int64_t i = 0; i < channels; i++) scales[i] = quant->scales[quant->axis < 0 ? 0 : i % columns];
    quant->axis = 0, quant->scales = scales, quant->scale_count = (size_t)channels;
    type.quant = quant;

    void *levels, *biases;
    out[0] = hx_new_constant(b, type, &levels);
    out[1] = hx_new_constant(b, (hx_type){HX_F32, HX_SHAPE(channels)}, &biases);
    for (int64_t i = 0; levels && biases && i < channels; i++) {
        ((float *)biases)[i] = node->input_count > 2 ? (float)hx_channel_real(node->in[2], i % columns) : 0;
        const int8_t *from = (const int8_t *)weight->data + i % columns * (hx_count(weight) / columns);
        int8_t *to = memset((int8_t *)levels + i * p->all_taps * depth, 0, (size_t)(p->all_taps * depth));
        for (int64_t tap = 0; tap < p->all_taps; tap++) {
            int64_t index = whole_tap(p, i / columns, tap);
            if (index >= 0) memcpy(to + tap * depth, from + index * depth, (size_t)depth);
        }
    }
}

static hx_value *emit_phases(hx_builder *b, const hx_node *node, const phased_window *p, hx_value *x) {
    const int spatial = hx_rank(x) - 2, last = 2 * spatial + 1;
    hx_attr attr = {.window.groups = 1}, crop = {.slice = {.step = {1}, .length = {hx_dim(x, 0)}}};
    hx_shape split = {last + 1, {hx_dim(x, 0)}}, joined = node->out[0]->type.shape;
    int order[HX_MAX_RANK] = {0};
    for (int i = 0; i < spatial; i++) {
        const hx_cpu_window_axis *axis = &p->window.axes[HX_MAX_SPATIAL - spatial + i];
        /* The convolution's results are counted from the one whose last tap reads the first input. */
        const int64_t reach = p->taps[HX_MAX_SPATIAL - spatial + i] - 1;
        const int64_t first = HX_MIN(axis->pad_before / axis->stride, reach);
        const int64_t end = HX_MAX(hx_ceil_div(axis->pad_before + axis->out_length, axis->stride), axis->length);
        attr.window.stride[i] = attr.window.dilation[i] = crop.slice.step[1 + i] = 1;
        attr.window.pad_before[i] = reach - first;
        attr.window.pad_after[i] = end - axis->length;
        split.dims[1 + i] = end - first;
        split.dims[1 + spatial + i] = axis->stride;
        order[1 + 2 * i] = 1 + i;
        order[2 + 2 * i] = 1 + spatial + i;
        joined.dims[1 + i] = (end - first) * axis->stride;
        crop.slice.start[1 + i] = axis->pad_before - first * axis->stride;
        crop.slice.length[1 + i] = axis->out_length;
    }
    split.dims[last] = crop.slice.length[spatial + 1] = joined.dims[spatial + 1];
    crop.slice.step[spatial + 1] = 1;
    order[last] = last;

    hx_value *in[3] = {x}, *out[HX_MAX_RESULTS];
    emit_phase_weights(b, node, p, in + 1);
    hx_emit_node(b, &(hx_node_spec){HX_OP_CONV, in, 3, &attr, node->out[0]->type.quant}, out);
    x = hx_reshape(b, hx_permute(b, hx_reshape(b, out[0], split), order), joined);
    return hx_emit(b, HX_OP_SLICE, &x, 1, &crop);
}

hx_value *hx_emit_integer_form(hx_builder *b, const hx_node *node, hx_value *x) {
    phased_window phases;
    if (node->op == HX_OP_CONV_TRANSPOSE && find_phases(node, &phases)) return emit_phases(b, node, &phases, x);
    bool only_picks = node->op == HX_OP_RESIZE && node->attr.resize.mode == HX_NEAREST && hx_coding_of(x).size &&
                      hx_quant_equal(x->type.quant, node->out[0]->type.quant);
    return only_picks ? emit_gathers(b, node, x) : NULL;
}
