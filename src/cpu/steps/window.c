#include "cpu/steps/window.h"

hx_cpu_window hx_cpu_window_of(const hx_node *node) {
    const hx_value *in = node->in[0];
    const hx_window *attr = &node->attr.window;
    bool has_weight = node->input_count > 1;
    hx_cpu_window window = {.images = hx_dim(in, 0), .channels = hx_dim(in, -1)};
    window.group_channels = has_weight ? hx_dim(node->in[1], -1) : 1;
    int missing = HX_MAX_SPATIAL - (hx_rank(in) - 2);
    for (int axis = 0; axis < HX_MAX_SPATIAL; axis++) {
        int own = axis - missing;
        window.axes[axis] = own < 0 ? (hx_cpu_window_axis){1, 1, 1, 1, 1, 0}
                                    : (hx_cpu_window_axis){
                                          .length = hx_dim(in, own + 1),
                                          .out_length = hx_dim(node->out[0], own + 1),
                                          .kernel = has_weight ? hx_dim(node->in[1], own + 1) : attr->kernel[own],
                                          .stride = attr->stride[own],
                                          .dilation = attr->dilation[own],
                                          .pad_before = attr->pad_before[own],
                                      };
    }
    return window;
}

bool hx_cpu_window_is_pointwise(const hx_cpu_window *window) {
    for (const hx_cpu_window_axis *axis = window->axes; axis < window->axes + HX_MAX_SPATIAL; axis++) {
        if (axis->kernel != 1 || axis->stride != 1 || axis->pad_before || axis->out_length != axis->length)
            return false;
    }
    return true;
}

void hx_cpu_taps_inside(const hx_cpu_window_axis *axis, int64_t position, int64_t *out_first, int64_t *out_end) {
    int64_t start = position * axis->stride - axis->pad_before, first = 0, end = axis->kernel;
    while (first < end && start + first * axis->dilation < 0) first++;
    while (first < end && start + (end - 1) * axis->dilation >= axis->length) end--;
    *out_first = first;
    *out_end = end;
}

int64_t hx_cpu_transposed_shift(const hx_cpu_window_axis *axis, int64_t tap, int64_t *out_phase) {
    const int64_t first_output = tap * axis->dilation - axis->pad_before;
    *out_phase = (first_output % axis->stride + axis->stride) % axis->stride;
    return (*out_phase - first_output) / axis->stride;
}

bool hx_cpu_has_few_phases(const hx_node *node) {
    const int64_t most_empty = 8, most_positions_per_input = 64;
    const hx_value *strided = node->op == HX_OP_CONV_TRANSPOSE ? node->out[0] : node->in[0];
    int64_t inputs = 1, positions = 1; /* of one phase of a transposed convolution, which visits each with every tap */
    for (int i = 0; i < hx_rank(strided) - 2; i++) {
        if (node->attr.window.stride[i] > hx_dim(strided, i + 1) + most_empty) return false;
        if (hx_dim(node->in[0], i + 1) == 1) continue;
        inputs *= hx_dim(node->in[0], i + 1);
        positions *= hx_dim(strided, i + 1) / node->attr.window.stride[i];
    }
    return positions / most_positions_per_input <= inputs;
}
