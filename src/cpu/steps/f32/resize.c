/* Resizes an image. A unit is one output row: it interpolates vertically into scratch, and then horizontally. */
#include "cpu/steps/f32/chain.h"

typedef struct resize_step {
    int64_t in_height, line_floats, out_height, out_width;
    const hx_taps *down, *across;
    hx_cpu_slot in;
    hx_cpu_epilogue epilogue;
} resize_step;

static void run_resize(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const resize_step *step = state;
    const hx_float_kernels *kernels = step->epilogue.kernels;
    int64_t channels = step->epilogue.shape.dims[1];
    for (int64_t row = first; row < end; row++) {
        const float *image = (const float *)hx_cpu_address(worker, step->in) +
                             row / step->out_height * step->in_height * step->line_floats;
        hx_block line = {worker->scratch, 0, 1, step->line_floats};
        kernels->blend(&line, &(hx_source_block){image, step->line_floats}, &step->down[row % step->out_height]);
        hx_block out =
            hx_cpu_result_block(&step->epilogue, worker, row * step->out_width, 0, step->out_width, channels);
        kernels->blend(&out, &(hx_source_block){line.data, channels}, step->across);
        hx_cpu_finish_block(&step->epilogue, worker, &out, row * step->out_width, 0);
    }
}

static const hx_taps *table_of_taps(hx_cpu_planner *planner, const hx_node *node, int axis) {
    int64_t length = hx_dim(node->out[0], axis + 1);
    hx_taps *table = hx_cpu_plan_memory(planner, length, sizeof *table);
    for (int64_t i = 0; table && i < length; i++) table[i] = hx_resize_taps(node, axis, i);
    return table;
}

static bool takes_resize(const hx_node *node) {
    return node->op == HX_OP_RESIZE && hx_rank(node->in[0]) == 4 && hx_cpu_is_float_node(node);
}

static void plan_resize(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0], *out = node->out[0];
    resize_step step = {
        .in_height = hx_dim(in, 1),
        .line_floats = hx_dim(in, 2) * hx_dim(in, 3),
        .out_height = hx_dim(out, 1),
        .out_width = hx_dim(out, 2),
        .down = table_of_taps(planner, node, 0),
        .across = table_of_taps(planner, node, 1),
    };
    hx_cpu_find_epilogue(planner, out, HX_ENDS_PLAIN, &step.epilogue);
    hx_cpu_take_epilogue(planner, &step.epilogue, true);
    step.in = hx_cpu_read(planner, in);
    HX_ADD_STEP(planner, "resize", run_resize, &step, .units = hx_dim(out, 0) * step.out_height,
                .cycles = (double)step.epilogue.shape.dims[0] *
                          (double)hx_ceil_div(hx_dim(out, 3), step.epilogue.kernels->lanes) * 6,
                .scratch_bytes = step.line_floats * sizeof(float));
}

const hx_cpu_family hx_float_resize = {takes_resize, plan_resize};
