/* A transposed convolution that never multiplies inserted zeros. For one tap, an input line maps to output pixels a
 * stride apart, which is a plain matrix product. A unit is one output row, the sum of all products that land in it. */
#include "cpu/steps/f32/gemm.h"

typedef struct transposed_step {
    hx_cpu_window window;
    hx_cpu_panels panels; /* one matrix for each tap */
    hx_cpu_slot in, weights;
    hx_cpu_view bias;
    hx_cpu_epilogue epilogue;
} transposed_step;

/* Adds the contribution of one input line and one kernel row to an output row. */
static void add_line(const transposed_step *step, const float *line, const float *weights, const hx_block *out) {
    const hx_cpu_window_axis *width = &step->window.axes[2];
    const hx_cpu_panels *panels = &step->panels;
    for (int64_t tap = 0; tap < width->kernel; tap++, weights += hx_cpu_packed_floats(panels)) {
        int64_t start = tap * width->dilation - width->pad_before; /* where the first input pixel lands */
        int64_t first = start < 0 ? hx_ceil_div(-start, width->stride) : 0;
        int64_t end = start < out->rows ? HX_MIN(hx_ceil_div(out->rows - start, width->stride), width->length) : 0;
        for (int64_t column = 0; first < end && column < panels->columns; column += panels->width) {
            float *sums = out->data + (start + first * width->stride) * out->stride + column;
            panels->kernels->multiply(&(hx_product){
                .out = {sums, width->stride * out->stride, end - first, hx_cpu_panel_columns(panels, column)},
                .depth = panels->depth,
                .left = {line + first * panels->depth, panels->depth},
                .addend = {sums, width->stride * out->stride},
                .panel = weights + column * panels->depth,
            });
        }
    }
}

static void run_transposed(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const transposed_step *step = state;
    const hx_cpu_window_axis *height = &step->window.axes[1], *width = &step->window.axes[2];
    const float *in = hx_cpu_address(worker, step->in), *weights = hx_cpu_address(worker, step->weights);
    for (int64_t row = first; row < end; row++) {
        int64_t image = row / height->out_length, pixel = row * width->out_length;
        hx_block out = hx_cpu_result_block(&step->epilogue, worker, pixel, 0, width->out_length, step->panels.columns);
        step->panels.kernels->copy(&out, &(hx_source_block){hx_cpu_bias_from(&step->bias, worker, 0)});
        for (int64_t tap = 0; tap < height->kernel; tap++) {
            int64_t spread = row % height->out_length + height->pad_before - tap * height->dilation,
                    y = spread / height->stride;
            if (spread < 0 || spread % height->stride != 0 || y >= height->length) continue;
            add_line(step, in + (image * height->length + y) * width->length * step->panels.depth,
                     weights + tap * width->kernel * hx_cpu_packed_floats(&step->panels), &out);
        }
        hx_cpu_finish_block(&step->epilogue, worker, &out, pixel, 0);
    }
}

static bool takes_transposed_conv(const hx_node *node) {
    return node->op == HX_OP_CONV_TRANSPOSE && hx_rank(node->in[0]) == 4 && node->attr.window.groups == 1 &&
           hx_is_constant(node->in[1]) && hx_cpu_is_float_node(node);
}

static void plan_transposed_conv(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *weight = node->in[1], *out = node->out[0];
    const hx_float_kernels *kernels = hx_cpu_floats(planner);
    int64_t depth = hx_dim(weight, -1), columns = hx_dim(weight, 0), taps = hx_dim(weight, 1) * hx_dim(weight, 2);
    transposed_step step = {
        .window = hx_cpu_window_of(node),
        .panels = {kernels, depth, columns, hx_cpu_panel_width(kernels, columns), 1, taps * depth, taps, depth},
        .bias = {.base = node->input_count > 2 ? node->in[2] : NULL},
    };
    hx_cpu_find_epilogue(planner, out, HX_ENDS_PLAIN, &step.epilogue);
    hx_cpu_take_epilogue(planner, &step.epilogue, true);
    hx_cpu_read_view(planner, &step.bias);
    step.in = hx_cpu_read(planner, node->in[0]);
    step.weights = hx_cpu_pack_constant(planner, &step.panels, weight);
    HX_ADD_STEP(planner, "conv_transpose", run_transposed, &step, .units = hx_dim(out, 0) * hx_dim(out, 1),
                .cycles = hx_node_macs(node) / kernels->lanes);
}

const hx_cpu_family hx_float_transposed_conv = {takes_transposed_conv, plan_transposed_conv};
