/* Reshapes, permutes, slices and expands as strides. */
#include "cpu/plan.h"
#include "cpu/planner.h"
#include "cpu/strides.h"

#define MAX_VIEW_DEPTH 16

bool hx_cpu_is_view_node(const hx_node *node) {
    bool is_strided = node->op == HX_OP_RESHAPE || node->op == HX_OP_PERMUTE || node->op == HX_OP_SLICE ||
                      node->op == HX_OP_EXPAND || node->op == HX_OP_DETACH;
    return is_strided && hx_count(node->out[0]) > 0 && hx_only_moves(node);
}

hx_cpu_view hx_cpu_dense_view(const hx_value *value) {
    hx_cpu_view view = {.base = value};
    hx_broadcast_strides(&value->type.shape, &value->type.shape, view.strides);
    return view;
}

static hx_cpu_view view_within(const hx_cpu_planner *planner, const hx_value *value, int depth) {
    const hx_node *node = value->producer;
    if (!node || depth == 0 || planner->is_planned[node->id] || !hx_cpu_is_view_node(node)) {
        return hx_cpu_dense_view(value);
    }
    const hx_shape *from = &node->in[0]->type.shape, *to = &value->type.shape;
    hx_cpu_view operand = view_within(planner, node->in[0], depth - 1), view = operand;
    switch (node->op) {
    case HX_OP_PERMUTE:
        for (int axis = 0; axis < to->rank; axis++) view.strides[axis] = operand.strides[node->attr.permute.axes[axis]];
        break;
    case HX_OP_SLICE:
        for (int axis = 0; axis < to->rank; axis++) {
            view.offset += node->attr.slice.start[axis] * operand.strides[axis];
            view.strides[axis] *= to->dims[axis] == 1 ? 0 : node->attr.slice.step[axis];
        }
        break;
    case HX_OP_EXPAND: hx_strides_broadcast(view.strides, from, to->rank); break;
    default:
        if (hx_strides_reshape(view.strides, from, to)) break;
        view = hx_cpu_dense_view(value);
        view.base = node->in[0];
    }
    return view;
}

hx_cpu_view hx_cpu_view_of(const hx_cpu_planner *planner, const hx_value *value) {
    return view_within(planner, value, MAX_VIEW_DEPTH);
}

hx_cpu_view hx_cpu_view_into(const hx_node *permute) {
    const hx_cpu_view dense = hx_cpu_dense_view(permute->out[0]);
    hx_cpu_view view = {.base = dense.base};
    for (int axis = 0; axis < hx_rank(dense.base); axis++)
        view.strides[permute->attr.permute.axes[axis]] = dense.strides[axis];
    return view;
}
