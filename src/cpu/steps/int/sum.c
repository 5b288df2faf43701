/* 8-bit sums and means over the axes before the channels, as in a global average pool. */
#include "cpu/steps/int/common.h"
#include "cpu/strides.h"

/* The input is [outer][rows][columns]. A unit is HX_WIDEST_VECTOR columns. */
typedef struct sum_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    int64_t outer, rows, columns;
    int32_t zero_point;
    float scale, bias;
} sum_step;

static void run_sum(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const sum_step *step = state;
    int64_t across = hx_ceil_div(step->columns, HX_WIDEST_VECTOR);
    for (int64_t unit = first; unit < end; unit++) {
        int64_t outer = unit / across, column = unit % across * HX_WIDEST_VECTOR;
        hx_byte_rows rows = {
            (uint8_t *)hx_cpu_address(worker, step->out) + outer * step->columns + column,
            (const uint8_t *)hx_cpu_address(worker, step->in) + outer * step->rows * step->columns + column,
            .x_stride = step->columns, .rows = step->rows, .columns = HX_MIN(step->columns - column, HX_WIDEST_VECTOR)};
        step->kernels->sum_down(&rows, step->zero_point, step->scale, step->bias);
    }
}

/* False unless the reduced axes are adjacent, and more than one column follows them. */
static bool describe_sum(const hx_node *node, sum_step *step) {
    if (!hx_cpu_split_reduction(node, &step->outer, &step->rows, &step->columns)) return false;
    int64_t divisor = node->op == HX_OP_MEAN ? step->rows : 1;
    step->zero_point = hx_coding_of(node->in[0]).zero_point;
    step->scale = (float)hx_sum_scale(node, divisor);
    step->bias = (float)hx_coding_of(node->out[0]).zero_point;
    return step->columns > 1 && hx_can_sum(node, step->rows, divisor);
}

static bool takes_sum(const hx_node *node) {
    sum_step step;
    return (node->op == HX_OP_SUM || node->op == HX_OP_MEAN) && hx_is_u8(node->in[0]) && hx_is_u8(node->out[0]) &&
           describe_sum(node, &step);
}

static void plan_sum(hx_cpu_planner *planner, const hx_node *node) {
    sum_step step = {hx_integer_kernels_of(planner), hx_cpu_read(planner, node->in[0]),
                     hx_cpu_write(planner, node->out[0])};
    describe_sum(node, &step);
    HX_ADD_STEP(planner, "int8_sum", run_sum, &step, .units = step.outer * hx_ceil_div(step.columns, HX_WIDEST_VECTOR),
                .cycles = (double)hx_count(node->in[0]) / 32);
}

const hx_cpu_family hx_integer_sums = {takes_sum, plan_sum};
