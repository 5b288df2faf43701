/* A linear layer with quantized weights between float tensors, as in a language model. One step rounds the input in
 * blocks, once for all the layers that read it. A second multiplies: its unit is one panel, for all the rows. */
#include "cpu/steps/f32/chain.h"
#include "cpu/steps/int/block_panels.h"

/* The epilogue runs on this many results at a time, so that they are still in the second-level cache. */
#define STRIP_FLOATS 8192
/* For one row, a call is worth this many bytes of weights, since each call starts its streams of reads anew. */
#define FEWEST_STREAMED_BYTES (512 << 10)

typedef struct rounding_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    int64_t rows, depth;
    bool nibbles;
} rounding_step;

typedef struct layer_step {
    const hx_integer_kernels *kernels;
    hx_block_panels layout;
    hx_cpu_slot rounded, panels, bias;
    int64_t rows, strip_panels;
    hx_cpu_epilogue epilogue;
} layer_step;

static void run_rounding(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const rounding_step *step = state;
    step->kernels->round_rows(&(hx_rounding_rows){hx_cpu_address(worker, step->in), step->rows, step->depth, first, end,
                                                  step->nibbles, hx_cpu_address(worker, step->out)});
}

static void run_layer(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const layer_step *step = state;
    const hx_block_panels *layout = &step->layout;
    const float *bias = hx_cpu_address(worker, step->bias);
    for (int64_t panel = first; panel < end; panel += step->strip_panels) {
        int64_t column = panel * layout->width;
        int64_t columns = HX_MIN(HX_MIN(panel + step->strip_panels, end) * layout->width, layout->columns) - column;
        hx_block out = hx_cpu_result_block(&step->epilogue, worker, 0, column, step->rows, columns);
        step->kernels->multiply_blocks(&(hx_block_product){
            .rows = hx_cpu_address(worker, step->rounded),
            .row_count = step->rows,
            .blocks = layout->blocks,
            .panels = (const uint8_t *)hx_cpu_address(worker, step->panels) + panel * layout->panel_bytes,
            .panel_bytes = layout->panel_bytes,
            .columns = columns,
            .nibbles = layout->nibbles,
            .bias = bias ? bias + column : NULL,
            .out = out.data,
            .out_stride = out.stride,
        });
        hx_cpu_finish_block(&step->epilogue, worker, &out, 0, column);
    }
}

static hx_cpu_slot plan_rounding(hx_cpu_planner *planner, const hx_value *x, bool nibbles) {
    rounding_step step = {hx_integer_kernels_of(planner), .rows = hx_count(x) / hx_dim(x, -1), .depth = hx_dim(x, -1),
                          .nibbles = nibbles};
    size_t blocks = (size_t)(hx_padded_rows(step.rows) * hx_ceil_div(step.depth, HX_BLOCK));
    size_t bytes = blocks * step.kernels->rounded_block_bytes(nibbles);
    if (hx_cpu_derived(planner, x, nibbles ? "rounded for 4 bits" : "rounded for 8 bits", bytes, &step.out))
        return step.out;
    step.in = hx_cpu_read(planner, x);
    HX_ADD_STEP(planner, "round_blocks", run_rounding, &step, .units = hx_padded_rows(step.rows), .grain = step.rows,
                .cycles = (double)hx_count(x));
    return step.out;
}

static bool takes_layer(const hx_node *node) {
    if (node->op != HX_OP_LINEAR || !node->attr.linear.rounds_input) return false;
    bool has_float_bias = node->input_count < 3 || node->in[2]->type.dtype == HX_F32;
    return node->in[0]->type.dtype == HX_F32 && node->out[0]->type.dtype == HX_F32 && has_float_bias &&
           hx_fits_block_panels(node->in[1]);
}

static void plan_layer(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *x = node->in[0];
    layer_step step = {hx_integer_kernels_of(planner), .rows = hx_count(x) / hx_dim(x, -1)};
    const hx_block_panels *layout = &step.layout;
    step.panels = hx_pack_block_panels(planner, node->in[1], &step.layout);
    step.rounded = plan_rounding(planner, x, layout->nibbles);
    hx_cpu_touch_slot(planner, step.rounded);
    step.bias = hx_cpu_read(planner, node->input_count > 2 ? node->in[2] : NULL);
    hx_cpu_find_epilogue(planner, node->out[0], HX_ENDS_PLAIN, &step.epilogue);
    hx_cpu_take_epilogue(planner, &step.epilogue, true);

    int64_t panels = hx_ceil_div(layout->columns, layout->width);
    step.strip_panels = step.rows == 1 ? panels : hx_ceil_div(STRIP_FLOATS, step.rows * layout->width);
    /* The cost counts at least 4 rows, because with fewer the time goes to loading weights. */
    double products = (double)HX_MAX(step.rows, 4) * (double)hx_count(node->in[1]);
    HX_ADD_STEP(planner, layout->nibbles ? "w4_layer" : "w8_layer", run_layer, &step, .units = panels,
                .grain = step.rows == 1 ? FEWEST_STREAMED_BYTES / layout->panel_bytes : 1,
                .cycles = products / (3 * step.kernels->lanes));
}

const hx_cpu_family hx_block_layers = {takes_layer, plan_layer};
