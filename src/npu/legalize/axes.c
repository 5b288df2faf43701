/* Reduces ranks to what HTP takes. Each op gets a reshape before it that merges axes which the op treats alike, and a
 * reshape after it that splits them again. Adjacent reshapes cancel, so the high-rank tensors disappear. Leading axes
 * are merged first, because HTP tiles the last axis, and changing that one costs a copy. */
#include <string.h>

#include "npu/legalize/steps.h"

#define MOST_OPERANDS 3 /* the most operands that a broadcasting op has */

static void merge_with_next(hx_shape *shape, int axis) {
    shape->dims[axis] *= shape->dims[axis + 1];
    shape->rank--;
    for (int i = axis + 1; i < shape->rank; i++) shape->dims[i] = shape->dims[i + 1];
    shape->dims[shape->rank] = 0;
}

/* Merges axes other than *axis until the rank fits, and updates *axis to that axis's new position. Two shapes that
 * differ only along *axis are merged in the same way. */
static hx_value *fold_around(hx_builder *b, hx_value *x, int *axis) {
    hx_shape shape = x->type.shape;
    while (shape.rank > HX_HTP_RANK) {
        merge_with_next(&shape, *axis >= 2 ? 0 : *axis + 1);
        if (*axis >= 2) --*axis;
    }
    return hx_reshape(b, x, shape);
}

/* Applies what a slice, pad, expand or reduce node does along its axis `axis` to axis `target` of `x`. */
static hx_value *apply_on_axis(hx_builder *b, const hx_node *node, int axis, hx_value *x, int target) {
    const hx_attr *whole = &node->attr;
    hx_attr attr = {.shape = x->type.shape};
    switch (node->op) {
    case HX_OP_SLICE:
        return hx_slice(b, x, target, whole->slice.start[axis], whole->slice.length[axis], whole->slice.step[axis]);
    case HX_OP_EXPAND: attr.shape.dims[target] = whole->shape.dims[axis]; return hx_expand(b, x, attr.shape);
    case HX_OP_PAD:
        if (whole->pad.before[axis] == 0 && whole->pad.after[axis] == 0) return x;
        attr = (hx_attr){.pad = {.mode = whole->pad.mode, .value = whole->pad.value}};
        attr.pad.before[target] = whole->pad.before[axis];
        attr.pad.after[target] = whole->pad.after[axis];
        return hx_emit(b, HX_OP_PAD, &x, 1, &attr);
    default: return whole->reduce.axes >> axis & 1 ? hx_along(b, node->op, x, target) : x;
    }
}

static hx_value *fit_axis_by_axis(hx_builder *b, const hx_node *node, hx_value *x) {
    x = hx_raise_rank(b, x, hx_rank(node->out[0]));
    hx_shape shape = x->type.shape;
    for (int axis = 0; axis < shape.rank && hx_builder_ok(b); axis++) {
        int target = axis;
        hx_value *folded = fold_around(b, x, &target);
        shape.dims[axis] = hx_dim(node->out[0], axis);
        x = hx_reshape(b, apply_on_axis(b, node, axis, folded, target), shape);
    }
    return x;
}

/* Merges neighbouring axes that are both reduced or both kept, so that one op does it all, and rounds once. */
static hx_value *fit_reduction(hx_builder *b, const hx_node *node, hx_value *x) {
    hx_shape shape = node->in[0]->type.shape;
    int axes = node->attr.reduce.axes;
    for (int axis = 0; shape.rank > HX_HTP_RANK && axis + 1 < shape.rank;) {
        if ((axes >> axis & 1) != (axes >> (axis + 1) & 1)) {
            axis++;
            continue;
        }
        merge_with_next(&shape, axis);
        int below = (1 << axis) - 1;
        axes = (axes & below) | (axes >> 1 & ~below);
    }
    return shape.rank > HX_HTP_RANK ? fit_axis_by_axis(b, node, x)
                                    : hx_reduce(b, node->op, hx_reshape(b, x, shape), axes);
}

static hx_value *fit_expand(hx_builder *b, hx_value *x, hx_shape shape) {
    hx_value *expanded = hx_expand(b, x, shape);
    const hx_node *node = expanded != x ? hx_made_by(expanded, HX_OP_EXPAND) : NULL;
    return node ? fit_axis_by_axis(b, node, node->in[0]) : expanded;
}

/* Whether `axis` and the next axis can merge. They cannot if some operand is broadcast along only one of the two. */
static bool broadcasts_alike(const hx_shape *operands, int count, const hx_shape *result, int axis) {
    for (int i = 0; i < count; i++) {
        int64_t span = operands[i].dims[axis] * operands[i].dims[axis + 1];
        if (span != 1 && span != result->dims[axis] * result->dims[axis + 1]) return false;
    }
    return true;
}

/* Reduces the rank of a broadcasting op. The last `kept` axes are not merged: 0 for pointwise ops, and 2 for MATMUL. */
static hx_value *fit_broadcast(hx_builder *b, const hx_node *node, hx_value *const *in, int kept) {
    hx_value *operands[MOST_OPERANDS] = {0};
    hx_shape shapes[MOST_OPERANDS] = {{0}};
    hx_shape result = node->out[0]->type.shape;
    int count = node->input_count;
    for (int i = 0; i < count; i++) {
        operands[i] = in[i];
        shapes[i] = hx_raise_rank(b, in[i], result.rank)->type.shape;
    }
    while (result.rank > HX_HTP_RANK && hx_builder_ok(b)) {
        int axis = 0;
        while (axis + 1 < result.rank - kept && !broadcasts_alike(shapes, count, &result, axis)) axis++;
        if (axis + 1 == result.rank - kept) axis = 0;
        for (int i = 0; i < count; i++) {
            if (!broadcasts_alike(&shapes[i], 1, &result, axis)) {
                hx_value *operand = hx_reshape(b, operands[i], shapes[i]);
                memcpy(&shapes[i].dims[axis], &result.dims[axis], 2 * sizeof result.dims[0]);
                operands[i] = fit_expand(b, operand, shapes[i]);
            }
            merge_with_next(&shapes[i], axis);
        }
        merge_with_next(&result, axis);
    }
    for (int i = 0; i < count; i++) operands[i] = hx_reshape(b, operands[i], shapes[i]);
    return hx_emit(b, node->op, operands, count, &node->attr);
}

/* Merges two axes that stay adjacent under the permutation, or drops an axis of length 1. False if there are none. */
static bool merge_permuted_pair(hx_shape *shape, int *axes) {
    int position = 0;
    while (position < shape->rank && shape->dims[axes[position]] != 1) position++;
    if (position == shape->rank) position = 1;
    while (position < shape->rank && shape->dims[axes[position]] != 1 && axes[position] != axes[position - 1] + 1)
        position++;
    if (position == shape->rank) return false;
    int gone = axes[position];
    merge_with_next(shape, HX_MAX(gone - 1, 0));
    for (int i = position; i < shape->rank; i++) axes[i] = axes[i + 1];
    for (int i = 0; i < shape->rank; i++) axes[i] -= axes[i] > gone;
    return true;
}

static hx_value *fit_permute(hx_builder *b, const hx_node *node, hx_value *x) {
    hx_shape shape = node->in[0]->type.shape;
    int axes[HX_MAX_RANK];
    memcpy(axes, node->attr.permute.axes, sizeof axes);
    while (shape.rank > HX_HTP_RANK) {
        if (merge_permuted_pair(&shape, axes)) continue;
        /* No axes merge. So transpose first, to put the result's first two axes next to each other. They then merge. */
        int from = axes[1];
        int to = axes[0] + (from > axes[0]);
        int first = HX_MIN(from, to);
        int end = HX_MAX(from, to) + 1;
        int cut = from > to ? from : from + 1; /* the axes from `first` to `cut` swap with those from `cut` to `end` */
        hx_shape runs = HX_SHAPE(hx_shape_span(&shape, 0, first), hx_shape_span(&shape, first, cut),
                                 hx_shape_span(&shape, cut, end), hx_shape_span(&shape, end, shape.rank));
        x = hx_transpose(b, hx_reshape(b, x, runs), 1, 2);
        hx_shape before = shape;
        for (int i = 0; i < shape.rank; i++) {
            int old = axes[i];
            if (old >= first && old < end) axes[i] += old < cut ? end - cut : first - cut;
            shape.dims[axes[i]] = before.dims[old];
        }
    }
    return hx_permute(b, hx_reshape(b, x, shape), axes);
}

/* The attribute that names the one axis an op works along, or NULL. */
static int *axis_of(hx_op op, hx_attr *attr) {
    switch (op) {
    case HX_OP_CONCAT:
    case HX_OP_CUMSUM:
    case HX_OP_SOFTMAX:
    case HX_OP_LOG_SOFTMAX: return &attr->axis;
    case HX_OP_GATHER:
    case HX_OP_GATHER_ELEMENTS:
    case HX_OP_SCATTER:
    case HX_OP_SCATTER_ELEMENTS: return &attr->index.axis;
    case HX_OP_ARGMAX:
    case HX_OP_TOPK: return &attr->select.axis;
    default: return NULL;
    }
}

/* Whether the op must work along the last axis. QNN accepts a CUMSUM along a middle axis, but gets it wrong in 8
 * bits. */
static bool needs_last_axis(hx_op op) {
    return op == HX_OP_SOFTMAX || op == HX_OP_LOG_SOFTMAX || op == HX_OP_TOPK || op == HX_OP_CUMSUM;
}

static void fit_along_axis(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out) {
    hx_value **operands = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *operands);
    if (!operands) return;
    hx_attr attr = node->attr;
    int *attr_axis = axis_of(node->op, &attr);
    int axis = *attr_axis;
    for (int i = 0; i < node->input_count; i++) {
        if (i == 1 && (node->op == HX_OP_GATHER || node->op == HX_OP_SCATTER)) {
            operands[i] = hx_reshape(b, in[i], HX_SHAPE(hx_count(in[i])));
            continue;
        }
        axis = *attr_axis;
        operands[i] = fold_around(b, in[i], &axis);
    }
    *attr_axis = axis;
    if (needs_last_axis(node->op)) {
        operands[0] = hx_move_axis(b, operands[0], axis, -1);
        *attr_axis = hx_rank(operands[0]) - 1;
    }
    int count = hx_emit_node(b, &(hx_node_spec){node->op, operands, node->input_count, &attr}, out);
    for (int i = 0; i < count; i++) out[i] = hx_move_axis(b, out[i], *attr_axis, axis);
}

/* Reduces the rank of a LINEAR or a norm, by merging the axes between the first and the last. */
static hx_value *fit_middle_axes(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *operands[MOST_OPERANDS] = {0};
    for (int i = 0; i < node->input_count; i++) operands[i] = in[i];
    hx_shape shape = in[0]->type.shape;
    while (shape.rank > HX_HTP_RANK) merge_with_next(&shape, 1);
    operands[0] = hx_reshape(b, in[0], shape);
    return hx_emit(b, node->op, operands, node->input_count, &node->attr);
}

static bool fits_already(const hx_node *node) {
    hx_attr attr = node->attr;
    if (node->opaque || hx_node_is_quantized(node) || hx_count(node->in[0]) == 0) return true;
    if (node->op == HX_OP_CAST) return true; /* a cast works at any rank, and HTP cannot reshape int64 around it */
    if (needs_last_axis(node->op) && *axis_of(node->op, &attr) != hx_rank(node->in[0]) - 1) return false;
    return hx_rank(node->in[0]) <= HX_HTP_RANK && hx_rank(node->out[0]) <= HX_HTP_RANK;
}

static bool fit_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    hx_op op = node->op;
    hx_attr attr = node->attr;
    if (op == HX_OP_RESHAPE && !hx_node_is_quantized(node))
        out[0] = in[0];
    else if (fits_already(node))
        return false;
    else if (hx_op_has(op, HX_POINTWISE))
        out[0] = fit_broadcast(b, node, in, 0);
    else if (op == HX_OP_MATMUL)
        out[0] = fit_broadcast(b, node, in, 2);
    else if (op == HX_OP_PERMUTE)
        out[0] = fit_permute(b, node, in[0]);
    else if (op == HX_OP_SLICE || op == HX_OP_PAD || op == HX_OP_EXPAND)
        out[0] = fit_axis_by_axis(b, node, in[0]);
    else if (hx_op_has(op, HX_REDUCES))
        out[0] = fit_reduction(b, node, in[0]);
    else if (op == HX_OP_LINEAR || hx_op_is_norm(op))
        out[0] = fit_middle_axes(b, node, in);
    else if (axis_of(op, &attr))
        fit_along_axis(b, node, in, out);
    else
        return false; /* a 3-D spatial op, which HTP takes with five axes */
    for (int i = 0; i < node->output_count && hx_builder_ok(b); i++)
        out[i] = hx_reshape(b, out[i], node->out[i]->type.shape);
    return true;
}

hx_status hx_fit_axes(hx_graph **graph, hx_error *error) {
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = fit_node}, error);
}
