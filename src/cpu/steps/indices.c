#include "cpu/steps/indices.h"

#include "ir/constant.h"

#define FEWEST_OWN_PICKS 32 /* for each outer, to be worth a separate call that converts them */

static const char *given_indices(const hx_cpu_given_indices *given, const hx_cpu_worker *worker, int64_t first) {
    return (const char *)hx_cpu_address(worker, given->slot) + (given->offset + first) * (given->is_wide ? 8 : 4);
}

/* The loop has a fixed length, so that the compiler vectorizes it. */
static void index_elements(int32_t *indices, int64_t count, int32_t inner, int32_t column) {
    enum { BLOCK = 8 };
    int64_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK, column += BLOCK)
        for (int k = 0; k < BLOCK; k++) indices[i + k] = indices[i + k] * inner + column + k;
    for (; i < count; i++) indices[i] = indices[i] * inner + column++;
}

bool hx_cpu_convert_indices(const hx_cpu_given_indices *given, const hx_cpu_worker *worker, int64_t first,
                            int64_t count, int32_t *to) {
    if (!given->kernels->narrow_indices(to, given_indices(given, worker, first), given->is_wide, count, given->lowest,
                                        given->length)) {
        hx_cpu_fail(worker);
        return false;
    }
    const int64_t inner = given->inner;
    for (int64_t i = 0, column = inner > 1 ? first % inner : 0; inner > 1 && i < count; i += inner - column, column = 0)
        index_elements(to + i, HX_MIN(count - i, inner - column), (int32_t)inner, (int32_t)column);
    return true;
}

hx_status hx_cpu_explain_indices(const void *state, const hx_cpu_worker *worker, hx_error *error) {
    const hx_cpu_given_indices *given = state;
    int64_t index = 0;
    for (int64_t i = 0; i < given->count && index >= given->lowest && index < given->length; i++)
        index = hx_load_int(given->is_wide ? HX_I64 : HX_I32, given_indices(given, worker, i), 0);
    return hx_fail_index(given->node, index, error);
}

static void run_check(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const hx_cpu_indices *indices = state;
    int32_t *to = hx_cpu_address(worker, indices->slot);
    for (int64_t at = first; at < end; at += HX_PICKS_AT_A_TIME)
        hx_cpu_convert_indices(&indices->given, worker, at, HX_MIN(HX_PICKS_AT_A_TIME, end - at), to + at);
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
    hx_cpu_indices indices = {
        .outer = hx_shape_span(x, 0, axis), x->dims[axis], hx_shape_span(x, axis + 1, x->rank), hx_count(node->in[1])};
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

hx_cpu_indices hx_cpu_read_indices(hx_cpu_planner *planner, const hx_node *node, bool may_fail) {
    hx_cpu_indices indices = hx_cpu_indices_of(planner, node);
    hx_cpu_view view = hx_cpu_view_of(planner, node->in[1]);
    hx_shape shape = distinct_shape(node, &view);
    hx_cpu_read_view(planner, &view);
    if (!hx_strides_are_dense(&shape, view.strides)) view = copy_aside(planner, view, &shape);
    int64_t length = hx_dim(node->in[0], node->attr.index.axis), count = hx_shape_count(&shape);
    indices.given = (hx_cpu_given_indices){.kernels = hx_cpu_indexing(planner),
                                           .node = node,
                                           .slot = view.slot,
                                           .offset = view.offset,
                                           .count = count,
                                           .inner = indices.length / length,
                                           .lowest = node->attr.index.wraps ? (int32_t)-length : 0,
                                           .length = (int32_t)length,
                                           .is_wide = node->in[1]->type.dtype == HX_I64};
    bool is_used_once = count == indices.outer * indices.picks;
    if (may_fail && is_used_once && (indices.outer == 1 || indices.picks >= FEWEST_OWN_PICKS)) return indices;
    indices.slot = hx_cpu_temporary(planner, (size_t)count * sizeof(int32_t));
    HX_ADD_STEP(planner, "indices", run_check, &indices, .units = count, .grain = HX_PICKS_AT_A_TIME,
                .cycles = (double)count, .explain = hx_cpu_explain_indices);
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
