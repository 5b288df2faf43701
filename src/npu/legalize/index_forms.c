/* Equivalent ways to write pads, slices, gathers, scatters and reductions for the NPU. */
#include "npu/legalize/forms.h"

static hx_value *margin(hx_builder *b, const hx_node *pad, hx_value *x, int axis, bool before) {
    int64_t width = before ? pad->attr.pad.before[axis] : pad->attr.pad.after[axis];
    int64_t length = hx_dim(pad->in[0], axis);
    hx_shape shape = x->type.shape;
    shape.dims[axis] = width;
    if (width == 0 || pad->attr.pad.mode == HX_PAD_CONSTANT)
        return hx_full(b, x->type.dtype, shape, pad->attr.pad.value);
    if (pad->attr.pad.mode == HX_PAD_REFLECT) return hx_slice(b, x, axis, before ? width : length - 2, width, -1);
    return hx_expand(b, hx_slice(b, x, axis, before ? 0 : length - 1, 1, 1), shape);
}

hx_value *hx_form_pad_as_concat(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *x = in[0];
    for (int axis = 0; axis < hx_rank(node->in[0]); axis++) {
        hx_value *parts[3] = {margin(b, node, x, axis, true), x};
        parts[2] = margin(b, node, x, axis, false);
        x = hx_concat(b, parts, 3, axis);
    }
    return x;
}

static hx_value *flatten(hx_builder *b, hx_value *x) { return hx_reshape(b, x, HX_SHAPE(hx_count(x))); }

/* Writes GATHER_ELEMENTS or SCATTER_ELEMENTS as a GATHER or SCATTER on the flattened tensor. The indexed axis is moved
 * to the front first, so that a bad index is still out of range, and a negative one still counts from the end. */
hx_value *hx_form_flat_indices(hx_builder *b, const hx_node *node, hx_value *const *in) {
    int axis = node->attr.index.axis;
    int64_t row = hx_count(in[0]) / hx_dim(in[0], axis);
    if (hx_count(in[0]) > INT32_MAX || hx_count(in[1]) == 0) return NULL;
    hx_value *x = hx_move_axis(b, in[0], axis, 0);
    hx_value *indices = hx_cast(b, hx_move_axis(b, in[1], axis, 0), HX_I32);
    hx_value *rows = hx_reshape(b, indices, HX_SHAPE(hx_dim(in[1], axis), row));
    hx_value *starts = hx_binary_number(b, HX_OP_MUL, rows, (double)row);
    hx_value *operands[3] = {flatten(b, x)};
    operands[1] = flatten(b, hx_add(b, starts, hx_iota(b, HX_I32, row)));
    bool scatters = node->op == HX_OP_SCATTER_ELEMENTS;
    if (scatters) operands[2] = flatten(b, hx_move_axis(b, in[2], axis, 0));
    hx_attr attr = {.index = {0, node->attr.index.wraps, node->attr.index.combine}};
    hx_value *flat = hx_emit(b, scatters ? HX_OP_SCATTER : HX_OP_GATHER, operands, node->input_count, &attr);
    return hx_move_axis(b, hx_reshape(b, flat, (scatters ? x : indices)->type.shape), 0, axis);
}

hx_value *hx_form_slice_as_gather(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *x = in[0];
    for (int axis = 0; axis < hx_rank(node->in[0]); axis++) {
        hx_value *all = hx_iota(b, HX_I32, hx_dim(node->in[0], axis));
        hx_value *kept = hx_slice(b, all, 0, node->attr.slice.start[axis], node->attr.slice.length[axis],
                                  node->attr.slice.step[axis]);
        if (kept != all) x = hx_gather(b, x, kept, axis);
    }
    return x;
}

/* Writes any reduction as one over the rows of a matrix, by moving the reduced axes to the end and merging them. */
hx_value *hx_form_reduce_rows(hx_builder *b, const hx_node *node, hx_value *const *in) {
    int axes[HX_MAX_RANK] = {0};
    int count = 0;
    for (int reduced = 0; reduced < 2; reduced++)
        for (int axis = 0; axis < hx_rank(in[0]); axis++)
            if ((node->attr.reduce.axes >> axis & 1) == reduced) axes[count++] = axis;
    int64_t rows = hx_count(node->out[0]);
    hx_value *matrix = hx_reshape(b, hx_permute(b, in[0], axes), HX_SHAPE(rows, hx_count(in[0]) / rows));
    if (matrix == in[0]) return NULL;
    return hx_reshape(b, hx_along(b, node->op, matrix, 1), node->out[0]->type.shape);
}
