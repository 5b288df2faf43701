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
    bool nibbles, holds_bytes;
    int terms;
} rounding_step;

typedef struct layer_step {
    const hx_integer_kernels *kernels;
    hx_block_panels layout;
    hx_cpu_slot rounded, panels, bias;
    int64_t rows, strip_panels;
    int terms;
    hx_cpu_epilogue epilogue;
} layer_step;

static void run_rounding(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const rounding_step *step = state;
    step->kernels->round_rows(&(hx_rounding_rows){hx_cpu_address(worker, step->in), step->rows, step->depth, first, end,
                                                  step->nibbles, step->holds_bytes, step->terms,
                                                  hx_cpu_address(worker, step->out)});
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
            .terms = step->terms,
            .scale_bytes = layout->scale_bytes,
            .bias = bias ? bias + column : NULL,
            .out = out.data,
            .out_stride = out.stride,
        });
        hx_cpu_finish_block(&step->epilogue, worker, &out, 0, column);
    }
}

static hx_cpu_slot plan_rounding(hx_cpu_planner *planner, const hx_node *layer, bool nibbles, int terms) {
    static const char *const forms[2][3] = {{"rounded for 8 bits", "rounded twice for 8 bits", "bytes for 8 bits"},
                                            {"rounded for 4 bits", "rounded twice for 4 bits", "bytes for 4 bits"}};
    const hx_value *x = layer->in[0];
    rounding_step step = {hx_integer_kernels_of(planner), .rows = hx_count(x) / hx_dim(x, -1), .depth = hx_dim(x, -1),
                          .nibbles = nibbles, .terms = terms};
    step.holds_bytes = layer->attr.linear.rounds_input == HX_ROUNDS_EXACTLY && terms == 1;
    size_t blocks = (size_t)(terms * hx_padded_rows(step.rows) * hx_ceil_div(step.depth, HX_BLOCK));
    size_t bytes = blocks * step.kernels->rounded_block_bytes(nibbles);
    if (hx_cpu_derived(planner, x, forms[nibbles][step.holds_bytes ? 2 : terms - 1], bytes, &step.out)) return step.out;
    step.in = hx_cpu_read(planner, x);
    HX_ADD_STEP(planner, "round_blocks", run_rounding, &step, .units = hx_padded_rows(step.rows), .grain = step.rows,
                .cycles = (double)hx_count(x));
    return step.out;
}

static bool takes_layer(const hx_node *node) {
    if (!hx_is_block_layer(node)) return false;
    bool has_float_bias = node->input_count < 3 || node->in[2]->type.dtype == HX_F32;
    return node->in[0]->type.dtype == HX_F32 && node->out[0]->type.dtype == HX_F32 && has_float_bias;
}

static void plan_layer(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *x = node->in[0];
    layer_step step = {hx_integer_kernels_of(planner), .rows = hx_count(x) / hx_dim(x, -1)};
    const hx_block_panels *layout = &step.layout;
    step.panels = hx_pack_block_panels(planner, node->in[1], &step.layout);
    step.terms = step.kernels->rounded_terms(layout->nibbles, (hx_input_rounding)node->attr.linear.rounds_input);
    step.rounded = plan_rounding(planner, node, layout->nibbles, step.terms);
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
                .cycles = step.terms * products / (3 * step.kernels->lanes));
}

const hx_cpu_family hx_block_layers = {takes_layer, plan_layer};
