#include "cpu/steps/indices.h"

#include "ir/constant.h"

#define CHECKED_AT_A_TIME 1024

typedef struct check_step {
    const hx_index_kernels *kernels;
    const hx_node *node;
    hx_cpu_slot from, to;
    int64_t offset, count;
    int64_t inner; /* above 1 if each index picks one element from a row of this many */
    int32_t lowest, length;
    bool is_wide;
} check_step;

static const char *given_indices(const check_step *step, const hx_cpu_worker *worker, int64_t first) {
    return (const char *)hx_cpu_address(worker, step->from) + (step->offset + first) * (step->is_wide ? 8 : 4);
}

static void run_check(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const check_step *step = state;
    const int64_t inner = step->inner;
    for (int64_t at = first; at < end; at += CHECKED_AT_A_TIME) {
        int32_t *to = (int32_t *)hx_cpu_address(worker, step->to) + at;
        int64_t count = HX_MIN(CHECKED_AT_A_TIME, end - at);
        if (!step->kernels->narrow_indices(to, given_indices(step, worker, at), step->is_wide, count, step->lowest,
                                           step->length)) {
            hx_cpu_fail(worker);
            return;
        }
        for (int64_t i = 0, column = at % inner; inner > 1 && i < count; column = 0) {
            for (int64_t stop = HX_MIN(count, i + inner - column); i < stop; i++)
                to[i] = (int32_t)(to[i] * inner + column++);
        }
    }
}

static hx_status explain_check(const void *state, const hx_cpu_worker *worker, hx_error *error) {
    const check_step *step = state;
    int64_t index = 0;
    for (int64_t i = 0; i < step->count && index >= step->lowest && index < step->length; i++)
        index = hx_load_int(step->is_wide ? HX_I64 : HX_I32, given_indices(step, worker, i), 0);
    return hx_fail_index(step->node, index, error);
}

static bool picks_elements(const hx_node *node) {
    return node->op == HX_OP_GATHER_ELEMENTS || node->op == HX_OP_SCATTER_ELEMENTS;
}

bool hx_cpu_has_small_indices(const hx_node *node) {
    const hx_shape *shape = &node->in[0]->type.shape;
    int axis = node->attr.index.axis;
    return hx_shape_span(shape, axis, picks_elements(node) ? shape->rank : axis + 1) <= INT32_MAX &&
           hx_count(node->in[1]) <= INT32_MAX;
}

bool hx_cpu_is_float_gather(const hx_node *node) {
    return (node->op == HX_OP_GATHER || node->op == HX_OP_GATHER_ELEMENTS) && node->in[0]->type.dtype == HX_F32 &&
           !hx_is_narrow(node->in[0]) && !hx_node_is_quantized(node) && hx_cpu_has_small_indices(node);
}

/* If a view repeats along all these axes, gives them a length of 1. */
static void drop_repeats(hx_shape *shape, const hx_cpu_view *view, int first, int end) {
    for (int axis = first; axis < end; axis++) {
        if (view->strides[axis] != 0) return;
    }
    for (int axis = first; axis < end; axis++) shape->dims[axis] = 1;
}

/* The shape of the indices, without the axes along which they are only expanded. */
static hx_shape distinct_shape(const hx_node *node, const hx_cpu_view *view) {
    hx_shape shape = node->in[1]->type.shape;
    if (!picks_elements(node)) return shape;
    drop_repeats(&shape, view, 0, node->attr.index.axis);
    drop_repeats(&shape, view, node->attr.index.axis + 1, shape.rank);
    return shape;
}

hx_cpu_indices hx_cpu_indices_of(const hx_cpu_planner *planner, const hx_node *node) {
    const hx_shape *x = &node->in[0]->type.shape;
    int axis = node->attr.index.axis;
    hx_cpu_indices indices = {hx_shape_span(x, 0, axis), x->dims[axis], hx_shape_span(x, axis + 1, x->rank),
                              hx_count(node->in[1])};
    if (!picks_elements(node)) return indices;
    hx_cpu_view view = hx_cpu_view_of(planner, node->in[1]);
    hx_shape shape = distinct_shape(node, &view);
    indices.picks = hx_shape_span(&shape, axis, shape.rank);
    if (hx_shape_span(&shape, 0, axis) > 1) indices.outer_stride = indices.picks;
    if (indices.picks > shape.dims[axis]) {
        indices.length *= indices.run;
        indices.run = 1;
    }
    return indices;
}

/* Copies a view, in this shape, to a temporary, and returns a view of that. */
static hx_cpu_view copy_aside(hx_cpu_planner *planner, hx_cpu_view view, const hx_shape *shape) {
    size_t size = hx_dtype_size(view.base->type.dtype);
    hx_cpu_view copy = {.slot = hx_cpu_temporary(planner, (size_t)hx_shape_count(shape) * size)};
    hx_broadcast_strides(shape, shape, copy.strides);
    hx_cpu_add_copy(planner, *shape, size, view, copy);
    return copy;
}

hx_cpu_indices hx_cpu_check_indices(hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_indices indices = hx_cpu_indices_of(planner, node);
    hx_cpu_view view = hx_cpu_view_of(planner, node->in[1]);
    hx_shape shape = distinct_shape(node, &view);
    hx_cpu_read_view(planner, &view);
    if (!hx_strides_are_dense(&shape, view.strides)) view = copy_aside(planner, view, &shape);
    int64_t length = hx_dim(node->in[0], node->attr.index.axis), count = hx_shape_count(&shape);
    indices.slot = hx_cpu_temporary(planner, (size_t)count * sizeof(int32_t));
    check_step step = {.kernels = hx_cpu_indexing(planner),
                       .node = node,
                       .from = view.slot,
                       .to = indices.slot,
                       .offset = view.offset,
                       .count = count,
                       .inner = indices.length / length,
                       .lowest = node->attr.index.wraps ? (int32_t)-length : 0,
                       .length = (int32_t)length,
                       .is_wide = node->in[1]->type.dtype == HX_I64};
    HX_ADD_STEP(planner, "indices", run_check, &step, .units = count, .grain = CHECKED_AT_A_TIME,
                .cycles = (double)count * (step.inner > 1 ? 1.5 : 0.5), .explain = explain_check);
    return indices;
}

hx_cpu_view hx_cpu_read_runs(hx_cpu_planner *planner, const hx_value *value, int64_t outer, int64_t run) {
    hx_shape shape = HX_SHAPE(outer, hx_count(value) / outer / run, run);
    hx_cpu_view view = hx_cpu_view_of(planner, value);
    bool fits = hx_strides_reshape(view.strides, &value->type.shape, &shape);
    bool is_uniform = fits && run > 1 && !view.strides[0] && !view.strides[1];
    if (!is_uniform && (!fits || (run > 1 && view.strides[2] != 1))) {
        view = (hx_cpu_view){.base = value};
        hx_shape_strides(&shape, view.strides);
    }
    hx_cpu_read_view(planner, &view);
    /* If all runs are the same, as when one number is scattered, only one is made contiguous. */
    return is_uniform && view.strides[2] != 1 ? copy_aside(planner, view, &HX_SHAPE(1, 1, run)) : view;
}

hx_cpu_picked_rows hx_cpu_follow_rows(const hx_cpu_planner *planner, const hx_node *gather) {
    hx_cpu_picked_rows rows = {gather->out[0]};
    for (; (rows.user = hx_cpu_only_user(planner, rows.value)); rows.value = rows.user->out[0]) {
        const hx_node *user = rows.user;
        if (user->op != HX_OP_RESHAPE && (user->op != HX_OP_MUL || rows.scaled)) break;
        if (!hx_cpu_is_float_node(user) || hx_count(user->out[0]) != hx_count(rows.value)) break;
        if (user->op == HX_OP_RESHAPE) continue;
        const hx_value *scales = user->in[user->in[0] == rows.value];
        rows.scaled = user->out[0];
        rows.scales = hx_cpu_view_of(planner, scales);
        hx_strides_broadcast(rows.scales.strides, &scales->type.shape, hx_rank(rows.scaled));
    }
    return rows;
}
