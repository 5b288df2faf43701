/* Comparisons of int64 tensors. A decoder builds its mask from one, of every query's position with every key's. */
#include "cpu/steps/families.h"
#include "cpu/strides.h"

typedef struct comparison_step {
    hx_op op;
    hx_shape shape;
    hx_cpu_view x, y;
    hx_cpu_slot out;
} comparison_step;

static const int64_t *row_start(const comparison_step *step, const hx_cpu_worker *worker, const hx_cpu_view *view,
                                int64_t row) {
    return (const int64_t *)hx_cpu_address(worker, view->slot) + view->offset +
           hx_strides_offset(&step->shape, step->shape.rank - 1, view->strides, row);
}

static void run_comparison(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const comparison_step *step = state;
    const int last = step->shape.rank - 1;
    const int64_t length = step->shape.dims[last], x_step = step->x.strides[last], y_step = step->y.strides[last];
    const bool if_less = step->op != HX_OP_EQ, if_equal = step->op != HX_OP_LT;
    for (int64_t row = first; row < end; row++) {
        const int64_t *x = row_start(step, worker, &step->x, row), *y = row_start(step, worker, &step->y, row);
        uint8_t *out = (uint8_t *)hx_cpu_address(worker, step->out) + row * length;
        for (int64_t i = 0; i < length; i++)
            out[i] = x[i * x_step] < y[i * y_step] ? if_less : if_equal && x[i * x_step] == y[i * y_step];
    }
}

static bool takes_comparison(const hx_node *node) {
    return (node->op == HX_OP_LT || node->op == HX_OP_LE || node->op == HX_OP_EQ) && node->in[0]->type.dtype == HX_I64;
}

static void plan_comparison(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *out = node->out[0];
    comparison_step step = {node->op, out->type.shape, .out = hx_cpu_write(planner, out)};
    hx_cpu_view *views[] = {&step.x, &step.y};
    for (int i = 0; i < 2; i++) {
        *views[i] = hx_cpu_view_of(planner, node->in[i]);
        hx_strides_broadcast(views[i]->strides, &node->in[i]->type.shape, hx_rank(out));
        hx_cpu_read_view(planner, views[i]);
    }
    hx_strides_collapse(&step.shape, (int64_t *[]){step.x.strides, step.y.strides}, 2);
    HX_ADD_STEP(planner, "compare", run_comparison, &step, .units = hx_shape_span(&step.shape, 0, step.shape.rank - 1),
                .cycles = 2.0 * (double)hx_count(out));
}

const hx_cpu_family hx_position_comparisons = {takes_comparison, plan_comparison};
