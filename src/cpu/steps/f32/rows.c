/* Softmax, the norms along the last axis, and reductions. */
#include "cpu/steps/f32/chain.h"

#define BLOCK_FLOATS 4096
#define BLOCK_COLUMNS 64

typedef struct rows_step {
    const hx_node *node;
    hx_cpu_slot in, scale, bias;
    hx_cpu_epilogue epilogue;
} rows_step;

static void run_rows(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const rows_step *step = state;
    const hx_float_kernels *kernels = step->epilogue.kernels;
    int64_t columns = step->epilogue.shape.dims[1], block_rows = hx_ceil_div(BLOCK_FLOATS, columns);
    for (int64_t row = first; row < end; row += block_rows) {
        hx_block out = hx_cpu_result_block(&step->epilogue, worker, row, 0, HX_MIN(block_rows, end - row), columns);
        hx_source_block in = {(const float *)hx_cpu_address(worker, step->in) + row * columns, columns};
        if (step->scale) {
            kernels->normalize(&(hx_norm_rows){out, in, hx_cpu_address(worker, step->scale),
                                               hx_cpu_address(worker, step->bias), step->node->attr.norm.epsilon});
        } else {
            kernels->softmax(
                &(hx_softmax_rows){.out = out, .in = in, .scale = 1, .takes_log = step->node->op == HX_OP_LOG_SOFTMAX});
        }
        hx_cpu_finish_block(&step->epilogue, worker, &out, row, 0);
    }
}

static bool takes_rows(const hx_node *node) { return hx_cpu_normalizes_rows(node) && hx_cpu_is_float_node(node); }

static void plan_rows(hx_cpu_planner *planner, const hx_node *node) {
    rows_step step = {.node = node};
    hx_cpu_find_epilogue(planner, node->out[0], HX_ENDS_PLAIN, &step.epilogue);
    hx_cpu_take_epilogue(planner, &step.epilogue, true);
    step.in = hx_cpu_read(planner, node->in[0]);
    step.scale = hx_cpu_read(planner, node->input_count > 1 ? node->in[1] : NULL);
    step.bias = hx_cpu_read(planner, node->input_count > 2 ? node->in[2] : NULL);
    hx_cpu_allow_in_place(planner, step.epilogue.out, step.in);
    HX_ADD_STEP(planner, step.scale ? "norm" : "softmax", run_rows, &step, .units = step.epilogue.shape.dims[0],
                .grain = hx_ceil_div(BLOCK_FLOATS, step.epilogue.shape.dims[1]),
                .cycles = (double)hx_count(node->out[0]) * 8 / step.epilogue.kernels->lanes);
}

const hx_cpu_family hx_float_rows = {takes_rows, plan_rows};

/* A softmax or a reduction along a middle axis of the operand, seen as [outer][length][inner]. A unit is one outer
 * index and BLOCK_COLUMNS inner indices. */
typedef struct axis_step {
    const hx_float_kernels *kernels;
    int64_t length, inner;
    hx_op op; /* of a reduction, whose results are multiplied by `scale` */
    float scale;
    hx_cpu_slot in, out;
} axis_step;

static void run_inner_softmax(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const axis_step *step = state;
    const hx_float_kernels *kernels = step->kernels;
    int64_t inner = step->inner, across = hx_ceil_div(inner, BLOCK_COLUMNS);
    for (int64_t unit = first; unit < end; unit++) {
        int64_t column = unit % across * BLOCK_COLUMNS, offset = unit / across * step->length * inner + column;
        hx_block out = {(float *)hx_cpu_address(worker, step->out) + offset, inner, step->length,
                        HX_MIN(BLOCK_COLUMNS, inner - column)};
        float figures[BLOCK_COLUMNS];
        hx_source_block in = {(const float *)hx_cpu_address(worker, step->in) + offset, inner},
                        so_far = {out.data, inner};
        kernels->reduce_columns(&(hx_reduction){HX_OP_AMAX, in, out.rows, out.columns, NULL, 1, figures});
        kernels->map_binary(HX_OP_SUB, &out, &in, &(hx_source_block){figures});
        kernels->map_unary(HX_OP_EXP, &(hx_attr){0}, &out, &so_far);
        kernels->reduce_columns(&(hx_reduction){HX_OP_SUM, so_far, out.rows, out.columns, NULL, 1, figures});
        kernels->map_binary(HX_OP_DIV, &out, &so_far, &(hx_source_block){figures});
    }
}

static bool takes_inner_softmax(const hx_node *node) { return node->op == HX_OP_SOFTMAX && hx_cpu_is_float_node(node); }

static void plan_inner_softmax(hx_cpu_planner *planner, const hx_node *node) {
    const hx_shape *shape = &node->in[0]->type.shape;
    int axis = node->attr.axis;
    axis_step step = {hx_cpu_floats(planner), shape->dims[axis], hx_shape_span(shape, axis + 1, shape->rank)};
    step.in = hx_cpu_read(planner, node->in[0]);
    step.out = hx_cpu_write(planner, node->out[0]);
    hx_cpu_allow_in_place(planner, step.out, step.in);
    HX_ADD_STEP(planner, "softmax", run_inner_softmax, &step,
                .units = hx_shape_span(shape, 0, axis) * hx_ceil_div(step.inner, BLOCK_COLUMNS),
                .cycles = (double)hx_shape_count(shape) * 14 / step.kernels->lanes);
}

const hx_cpu_family hx_float_inner_softmax = {takes_inner_softmax, plan_inner_softmax};

static void run_reduction(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const axis_step *step = state;
    const float *in = hx_cpu_address(worker, step->in);
    float *out = hx_cpu_address(worker, step->out);
    int64_t length = step->length, inner = step->inner, across = hx_ceil_div(inner, BLOCK_COLUMNS);
    if (inner == 1) {
        step->kernels->reduce_rows(&(hx_reduction){
            step->op, {in + first * length, length}, end - first, length, NULL, step->scale, out + first});
        return;
    }
    for (int64_t unit = first, count; unit < end; unit += count) {
        count = HX_MIN(across - unit % across, end - unit);
        int64_t outer = unit / across, column = unit % across * BLOCK_COLUMNS;
        step->kernels->reduce_columns(&(hx_reduction){
            .op = step->op,
            .in = {in + outer * length * inner + column, inner},
            .rows = length,
            .columns = HX_MIN(count * BLOCK_COLUMNS, inner - column),
            .scale = step->scale,
            .out = out + outer * inner + column,
        });
    }
}

static bool takes_reduction(const hx_node *node) {
    int64_t outer, length, inner;
    return hx_op_has(node->op, HX_REDUCES) && node->op != HX_OP_PROD && hx_cpu_is_float_node(node) &&
           hx_cpu_split_reduction(node, &outer, &length, &inner);
}

static void plan_reduction(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0], *out = node->out[0];
    axis_step step = {hx_cpu_floats(planner), .op = node->op == HX_OP_MEAN ? HX_OP_SUM : node->op};
    int64_t outer;
    hx_cpu_split_reduction(node, &outer, &step.length, &step.inner);
    step.scale = node->op == HX_OP_MEAN ? 1 / (float)step.length : 1;
    step.in = hx_cpu_read(planner, in);
    step.out = hx_cpu_write(planner, out);
    HX_ADD_STEP(planner, "reduce", run_reduction, &step, .units = outer * hx_ceil_div(step.inner, BLOCK_COLUMNS),
                .grain = 4, .cycles = (double)hx_count(in) * 2 / step.kernels->lanes);
}

const hx_cpu_family hx_float_reduction = {takes_reduction, plan_reduction};
