#include "cpu/steps/indices.h"

#include "reference/reference.h"

typedef struct check_step {
    const hx_node *node;
    hx_cpu_indices indices;
} check_step;

static hx_status check_range(const check_step *step, const hx_cpu_worker *worker, int64_t first, int64_t end,
                             hx_error *error) {
    int64_t length = step->indices.length, lowest = step->node->attr.index.wraps ? -length : 0;
    for (int64_t i = first; i < end; i++) {
        int64_t index = hx_load_int(step->indices.dtype, hx_cpu_address(worker, step->indices.slot), (size_t)i);
        if (index < lowest || index >= length) return hx_fail_index(step->node, index, error);
    }
    return HX_OK;
}

static void run_check(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    if (check_range(state, worker, first, end, NULL) != HX_OK) hx_cpu_fail(worker);
}

static hx_status explain_check(const void *state, const hx_cpu_worker *worker, hx_error *error) {
    const check_step *step = state;
    return check_range(step, worker, 0, hx_count(step->node->in[1]), error);
}

hx_cpu_indices hx_cpu_check_indices(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *value = node->in[1];
    check_step step = {node,
                       {hx_cpu_read(planner, value), value->type.dtype, hx_dim(node->in[0], node->attr.index.axis)}};
    HX_ADD_STEP(planner, "indices", run_check, &step, .units = hx_count(value), .cycles = (double)hx_count(value),
                .explain = explain_check);
    hx_cpu_read(planner, value);
    return step.indices;
}
