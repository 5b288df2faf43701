/* Linear layers and convolutions on the processor's bfloat16 instructions. The input is rounded to bfloat16, so this is
 * only for a layer whose input is bfloat16 in the user's model. A unit is one block of rows times one panel. */
#include <string.h>

#include "cpu/kernels/bf16/kernels.h"
#include "cpu/steps/f32/chain.h"
#include "cpu/steps/patches.h"
#include "ir/constant.h"

enum { BLOCK_VALUES = 128 << 10 }; /* a block of rounded rows stays in the second-level cache */

typedef struct weight_layout {
    const hx_bfloat16_kernels *kernels;
    int64_t columns, depth, padded_depth;
} weight_layout;

typedef struct layer_step {
    weight_layout layout;
    hx_cpu_slot in, panels, bias;
    hx_cpu_window window;
    const hx_float_kernels *floats; /* for gathering patches; NULL if the input's rows are used as they are */
    int64_t rows, block_rows, panel_count;
    hx_cpu_epilogue epilogue;
} layer_step;

static void pack_weights(const void *description, const hx_value *weight, void *packed) {
    const weight_layout *layout = description;
    const int64_t width = layout->kernels->panel_columns, group = layout->kernels->group;
    for (int64_t column = 0; column < layout->columns; column++) {
        uint16_t *to = (uint16_t *)packed + column / width * width * layout->padded_depth + column % width * group;
        const uint16_t *from = (const uint16_t *)hx_held_data(weight) + column * layout->depth;
        if (column % width == 0) memset(to, 0, (size_t)(width * layout->padded_depth) * sizeof *to);
        for (int64_t k = 0; k < layout->depth; k++) to[(k & -group) * width + (k & (group - 1))] = from[k];
    }
}

/* The scratch memory holds the rounded rows, and then one tile of patches. */
static void round_block(const layer_step *step, const hx_cpu_worker *worker, int64_t first, int64_t count) {
    const int64_t depth = step->layout.depth, pitch = step->layout.padded_depth;
    const float *in = hx_cpu_address(worker, step->in);
    uint16_t *rounded = worker->scratch;
    float *patches = (float *)(rounded + step->block_rows * pitch);
    for (int64_t row = 0; row < count; row++) {
        int64_t in_tile = row % HX_BFLOAT16_TILE_ROWS;
        if (step->floats && in_tile == 0) {
            hx_cpu_gather_patches(&(hx_cpu_patches){&step->window, in, sizeof(float), first + row,
                                                    HX_MIN(HX_BFLOAT16_TILE_ROWS, count - row), 0, depth, patches,
                                                    depth, step->floats});
        }
        const float *from = step->floats ? patches + in_tile * depth : in + (first + row) * depth;
        step->layout.kernels->round(rounded + row * pitch, from, depth);
    }
}

static void run_layer(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const layer_step *step = state;
    const weight_layout *layout = &step->layout;
    const uint16_t *panels = hx_cpu_address(worker, step->panels);
    const float *bias = hx_cpu_address(worker, step->bias);
    const int64_t width = layout->kernels->panel_columns;
    for (int64_t unit = first; unit < end; unit++) {
        int64_t row = unit / step->panel_count * step->block_rows, column = unit % step->panel_count * width;
        hx_block out =
            hx_cpu_result_block(&step->epilogue, worker, row, column, HX_MIN(step->block_rows, step->rows - row),
                                HX_MIN(width, layout->columns - column));
        if (unit == first || column == 0) round_block(step, worker, row, out.rows);
        layout->kernels->multiply(&(hx_bfloat16_product){worker->scratch, out.rows, layout->padded_depth, out.columns,
                                                         panels + column * layout->padded_depth,
                                                         bias ? bias + column : NULL, out.data, out.stride});
        hx_cpu_finish_block(&step->epilogue, worker, &out, row, column);
    }
}

static bool takes_layer(const hx_node *node) {
    return (node->op == HX_OP_LINEAR || node->op == HX_OP_CONV) && node->in[1]->meets_bfloat16 &&
           hx_cpu_is_float_node(node);
}

static bool suits_layer(const hx_cpu_planner *planner, const hx_node *node) {
    (void)node;
    return hx_cpu_uses_bfloat16(planner) && hx_cpu_bfloat16_kernels(hx_cpu_planner_isa(planner));
}

static void plan_layer(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *weight = node->in[1];
    const hx_bfloat16_kernels *kernels = hx_cpu_bfloat16_kernels(hx_cpu_planner_isa(planner));
    const int64_t columns = hx_dim(weight, 0), depth = hx_count(weight) / columns,
                  pitch = (int64_t)hx_round_up((size_t)depth, HX_BFLOAT16_PADDING);
    layer_step step = {{kernels, columns, depth, pitch},
                       .rows = hx_count(node->out[0]) / columns,
                       .panel_count = hx_ceil_div(columns, kernels->panel_columns)};
    if (node->op == HX_OP_CONV) {
        step.window = hx_cpu_window_of(node);
        if (!hx_cpu_window_is_pointwise(&step.window)) step.floats = hx_cpu_floats(planner);
    }
    step.block_rows =
        (int64_t)hx_round_up((size_t)hx_even_block(step.rows, BLOCK_VALUES / pitch), HX_BFLOAT16_TILE_ROWS);

    hx_cpu_find_epilogue(planner, node->out[0], HX_ENDS_PLAIN, &step.epilogue);
    hx_cpu_take_epilogue(planner, &step.epilogue, true);
    step.in = hx_cpu_read(planner, node->in[0]);
    step.bias = hx_cpu_read(planner, node->input_count > 2 ? node->in[2] : NULL);
    size_t bytes = (size_t)(step.panel_count * kernels->panel_columns * pitch) * sizeof(uint16_t);
    step.panels =
        hx_cpu_pack(planner, &(hx_cpu_packing){weight, bytes, pack_weights, &step.layout, sizeof step.layout});
    HX_ADD_STEP(planner, "bf16_layer", run_layer, &step,
                .units = hx_ceil_div(step.rows, step.block_rows) * step.panel_count, .grain = step.panel_count,
                .cycles = (double)(step.rows + 4) * (double)hx_count(weight) / kernels->panel_columns,
                .scratch_bytes = (size_t)(step.block_rows * pitch) * sizeof(uint16_t) +
                                 (step.floats ? (size_t)(HX_BFLOAT16_TILE_ROWS * depth) * sizeof(float) : 0));
}

const hx_cpu_family hx_bfloat16_layers = {takes_layer, plan_layer, suits_layer};
