#include "npu/optimize/rows.h"

static bool slices_last_axis(const hx_node *node) {
    for (int axis = 0; axis + 1 < hx_rank(node->in[0]); axis++)
        if (node->attr.slice.length[axis] != hx_dim(node->in[0], axis) || node->attr.slice.step[axis] != 1)
            return false;
    return true;
}

int hx_row_operand_count(const hx_node *node) {
    if (node->opaque || node->output_count != 1 || hx_rank(node->out[0]) < 2 || hx_count(node->out[0]) == 0) return 0;
    int last = hx_rank(node->out[0]) - 1;
    if (hx_op_has(node->op, HX_POINTWISE)) return node->input_count;
    if (hx_op_has(node->op, HX_REDUCES)) return node->attr.reduce.axes == 1 << last;
    switch (node->op) {
    case HX_OP_LINEAR:
    case HX_OP_LAYER_NORM:
    case HX_OP_RMS_NORM: return 1;
    case HX_OP_MATMUL:
        return !node->attr.matmul.transpose_a && hx_row_count(node->in[1]) == hx_dim(node->in[1], -2) &&
               hx_rank(node->in[1]) <= hx_rank(node->in[0]) && hx_rank(node->in[1]) <= 4;
    case HX_OP_SOFTMAX: return node->attr.axis == last;
    case HX_OP_CONCAT: return node->attr.axis == last ? node->input_count : 0;
    case HX_OP_SLICE: return slices_last_axis(node);
    default: return 0;
    }
}

hx_value *hx_emit_on_rows(hx_builder *b, const hx_node *node, hx_value *const *in) {
    int last = hx_rank(node->out[0]) - 1;
    const hx_attr *attr = &node->attr;
    if (node->op == HX_OP_SLICE)
        return hx_slice(b, in[0], -1, attr->slice.start[last], attr->slice.length[last], attr->slice.step[last]);
    if (node->op == HX_OP_CONCAT) return hx_concat(b, in, node->input_count, -1);
    if (node->op == HX_OP_SOFTMAX || hx_op_has(node->op, HX_REDUCES)) return hx_along(b, node->op, in[0], -1);
    return hx_emit(b, node->op, in, node->input_count, attr);
}
