/* Gradients of the ops that move, pick and reduce elements. */
#include "autodiff/rules.h"

hx_value *hx_sum_to_shape(hx_builder *b, hx_value *g, hx_shape shape) {
    g = hx_raise_rank(b, g, shape.rank);
    int added = hx_rank(g) - shape.rank, axes = 0;
    for (int i = 0; i < hx_rank(g); i++)
        if (i < added || shape.dims[i - added] == 1) axes |= 1 << i;
    return hx_reshape(b, hx_reduce(b, HX_OP_SUM, g, axes), shape);
}

static hx_value *flip(hx_builder *b, hx_value *x, int axis) {
    return hx_slice(b, x, axis, hx_dim(x, axis) - 1, hx_dim(x, axis), -1);
}

/* The gradient of a slice along one axis of this `length`: g at the sliced positions, and zeros elsewhere. */
static hx_value *unslice(hx_builder *b, hx_value *g, int axis, int64_t start, int64_t step, int64_t length) {
    if (!hx_builder_ok(b)) return g;
    int64_t taken = hx_dim(g, axis);
    if (step < 0) return unslice(b, flip(b, g, axis), axis, start + (taken - 1) * step, -step, length);
    if (step > 1) {
        hx_shape shape = g->type.shape;
        int64_t rows = hx_shape_span(&shape, 0, axis + 1), inner = hx_shape_span(&shape, axis + 1, shape.rank);
        shape.dims[axis] *= step;
        g = hx_reshape(b, hx_pad(b, hx_reshape(b, g, HX_SHAPE(rows, inner)), 1, 0, (step - 1) * inner, 0), shape);
        taken = HX_MIN(taken * step, length - start);
        g = hx_slice(b, g, axis, 0, taken, 1);
    }
    return hx_pad(b, g, axis, start, length - start - taken, 0);
}

/* Sends the gradient of reflect or edge padding, at one end of an axis, back to the elements that were copied there. */
static hx_value *fold_margin(hx_builder *b, hx_value *margin, int axis, int mode, bool at_start, int64_t length) {
    if (!hx_builder_ok(b)) return margin;
    int64_t offset = mode == HX_PAD_REFLECT, width = offset ? hx_dim(margin, axis) : 1;
    margin = offset ? flip(b, margin, axis) : hx_along(b, HX_OP_SUM, margin, axis);
    return unslice(b, margin, axis, at_start ? offset : length - width - offset, 1, length);
}

static hx_value *unpad(hx_builder *b, const hx_node *node, hx_value *g) {
    int mode = node->attr.pad.mode;
    for (int axis = 0; axis < hx_rank(node->in[0]); axis++) {
        int64_t before = node->attr.pad.before[axis], after = node->attr.pad.after[axis],
                length = hx_dim(node->in[0], axis);
        hx_value *inside = hx_slice(b, g, axis, before, length, 1);
        if (mode != HX_PAD_CONSTANT && before)
            inside = hx_add(b, inside, fold_margin(b, hx_slice(b, g, axis, 0, before, 1), axis, mode, true, length));
        if (mode != HX_PAD_CONSTANT && after)
            inside = hx_add(b, inside,
                            fold_margin(b, hx_slice(b, g, axis, before + length, after, 1), axis, mode, false, length));
        g = inside;
    }
    return g;
}

hx_value *hx_movement_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    const hx_value *x = node->in[operand];
    const hx_attr *attr = &node->attr;
    int inverse[HX_MAX_RANK] = {0};
    int64_t start = 0;
    switch (node->op) {
    case HX_OP_RESHAPE: return hx_reshape(b, g, x->type.shape);
    case HX_OP_PERMUTE:
        for (int i = 0; i < hx_rank(x); i++) inverse[attr->permute.axes[i]] = i;
        return hx_permute(b, g, inverse);
    case HX_OP_SLICE:
        for (int i = 0; i < hx_rank(x); i++)
            g = unslice(b, g, i, attr->slice.start[i], attr->slice.step[i], hx_dim(x, i));
        return g;
    case HX_OP_CONCAT:
        for (int i = 0; i < operand; i++) start += hx_dim(node->in[i], attr->axis);
        return hx_slice(b, g, attr->axis, start, hx_dim(x, attr->axis), 1);
    case HX_OP_PAD: return unpad(b, node, g);
    case HX_OP_SPACE_TO_DEPTH: return hx_emit(b, HX_OP_DEPTH_TO_SPACE, &g, 1, attr);
    case HX_OP_DEPTH_TO_SPACE: return hx_emit(b, HX_OP_SPACE_TO_DEPTH, &g, 1, attr);
    default: return g; /* EXPAND */
    }
}

static hx_value *zeros_like(hx_builder *b, const hx_value *x) { return hx_full(b, b->real, x->type.shape, 0); }

static hx_value *scatter(hx_builder *b, hx_op op, hx_value *x, hx_value *indices, hx_value *updates, hx_attr attr,
                         int combine) {
    attr.index.combine = combine;
    return hx_emit(b, op, (hx_value *[]){x, indices, updates}, 3, &attr);
}

hx_value *hx_index_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    hx_value *x = node->in[0];
    if (node->op == HX_OP_TOPK)
        return scatter(b, HX_OP_SCATTER_ELEMENTS, zeros_like(b, x), node->out[1], g,
                       (hx_attr){.index = {node->attr.select.axis}}, HX_COMBINE_SET);
    hx_value *indices = node->in[1];
    hx_attr attr = node->attr;
    if (node->op == HX_OP_GATHER_ELEMENTS)
        return scatter(b, HX_OP_SCATTER_ELEMENTS, zeros_like(b, x), indices, g, attr, HX_COMBINE_ADD);
    if (node->op == HX_OP_GATHER) {
        hx_shape slices = x->type.shape;
        slices.dims[attr.index.axis] = hx_count(indices);
        indices = hx_reshape(b, indices, HX_SHAPE(hx_count(indices)));
        return scatter(b, HX_OP_SCATTER, zeros_like(b, x), indices, hx_reshape(b, g, slices), attr, HX_COMBINE_ADD);
    }

    int combine = attr.index.combine;
    if (combine != HX_COMBINE_SET && combine != HX_COMBINE_ADD) return NULL;
    if (operand == 0)
        return combine == HX_COMBINE_ADD
                   ? g
                   : scatter(b, node->op, g, indices, zeros_like(b, node->in[2]), attr, HX_COMBINE_SET);
    attr.index.combine = HX_COMBINE_SET;
    return hx_emit(b, node->op == HX_OP_SCATTER ? HX_OP_GATHER : HX_OP_GATHER_ELEMENTS, (hx_value *[]){g, indices}, 2,
                   &attr);
}

/* The derivative of PROD for each element: the product of all the other elements, computed without dividing by zero. */
static hx_value *product_slope(hx_builder *b, hx_value *x, int axes) {
    hx_value *is_zero = hx_binary_number(b, HX_OP_EQ, x, 0), *zeros = hx_cast(b, is_zero, b->real);
    hx_value *factors = hx_add(b, x, zeros),
             *others_are_not_zero = hx_binary(b, HX_OP_EQ, hx_reduce(b, HX_OP_SUM, zeros, axes), zeros);
    return hx_only_where(b, others_are_not_zero, hx_div(b, hx_reduce(b, HX_OP_PROD, factors, axes), factors));
}

hx_value *hx_reduction_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    hx_value *x = node->in[operand], *is_chosen;
    int axes = node->attr.reduce.axes, axis = node->attr.axis;
    switch (node->op) {
    case HX_OP_SUM: return hx_expand(b, g, x->type.shape);
    case HX_OP_MEAN: return hx_expand(b, hx_mul_number(b, g, (double)hx_count(g) / (double)hx_count(x)), x->type.shape);
    case HX_OP_PROD: return hx_mul(b, g, product_slope(b, x, axes));
    case HX_OP_CUMSUM: return flip(b, hx_along(b, HX_OP_CUMSUM, flip(b, g, axis), axis), axis);
    default: /* AMAX and AMIN: tied elements share the gradient equally */
        is_chosen = hx_binary(b, HX_OP_EQ, x, node->out[0]);
        return hx_only_where(b, is_chosen, hx_div(b, g, hx_reduce(b, HX_OP_SUM, hx_cast(b, is_chosen, b->real), axes)));
    }
}
