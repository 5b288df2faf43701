#include "import/core/axes.h"

#include <math.h>

#include "import/core/elementwise.h"
#include "import/core/gradients.h"

bool hx_needs_rank(hx_call *call, const hx_value *x, int lowest, int highest) {
    if (hx_rank(x) < lowest || hx_rank(x) > highest)
        hx_builder_fail(call->b, HX_BAD_MODEL, "an operand of shape %s has the wrong number of axes",
                        hx_shape_text(&x->type.shape).text);
    return hx_ok(call);
}

hx_value *hx_laid_along(hx_builder *b, hx_value *vector, int axis, int rank) {
    hx_shape shape = {.rank = rank - axis};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = i ? 1 : hx_count(vector);
    return hx_reshape(b, vector, shape);
}

hx_value *hx_positions(hx_builder *b, const hx_value *x, int axis, hx_dtype dtype) {
    return hx_laid_along(b, hx_iota(b, dtype, hx_dim(x, axis)), axis, hx_rank(x));
}

hx_value *hx_drop_axes(hx_builder *b, hx_value *x, int axes) {
    hx_shape shape = {0};
    for (int axis = 0; axis < hx_rank(x); axis++)
        if (!(axes >> axis & 1)) shape.dims[shape.rank++] = hx_dim(x, axis);
    return hx_reshape(b, x, shape);
}

void hx_yield_reduced(hx_call *call, hx_value *reduced, int axes) {
    hx_yield(call, hx_arg_bool(call, "keepdim", false) ? reduced : hx_drop_axes(call->b, reduced, axes));
}

int64_t hx_reduced_count(const hx_value *x, int axes) {
    int64_t count = 1;
    for (int axis = 0; axis < hx_rank(x); axis++)
        if (axes >> axis & 1) count *= hx_dim(x, axis);
    return count;
}

hx_value *hx_count_true(hx_builder *b, hx_value *mask, int axes, hx_dtype dtype) {
    return hx_reduce(b, HX_OP_SUM, hx_cast(b, mask, dtype), axes);
}

hx_value *hx_reduce_truth(hx_builder *b, hx_op op, hx_value *x, int axes) {
    if (hx_reduced_count(x, axes) > 0) return hx_reduce(b, op, x, axes);
    return hx_full(b, HX_BOOL, hx_count_true(b, x, axes, HX_I32)->type.shape, op == HX_OP_AMIN);
}

hx_value *hx_vector_norm(hx_call *call, hx_value *x, double order, int axes) {
    hx_builder *b = call->b;
    if (order == 0) return hx_count_true(b, hx_cast(b, x, HX_BOOL), axes, b->real);
    if (hx_reduced_count(x, axes) == 0) return hx_reduce(b, HX_OP_SUM, x, axes);
    if (isinf(order)) return hx_reduce(b, order > 0 ? HX_OP_AMAX : HX_OP_AMIN, hx_abs(b, x), axes);
    hx_value *powers = hx_power(b, order == 2 ? x : hx_abs(b, x), order);
    return hx_root(call, hx_reduce(b, HX_OP_SUM, powers, axes), order);
}

hx_value *hx_arg_extreme(hx_builder *b, hx_value *x, int axis, bool smallest) {
    if (hx_rank(x) == 0) return hx_scalar(b, HX_I64, 0);
    return hx_emit(b, HX_OP_ARGMAX, &x, 1, &(hx_attr){.select = {.axis = axis, .smallest = smallest}});
}

hx_value *hx_scan(hx_builder *b, hx_value *x, int axis, hx_combine_fn *combine) {
    int64_t length = hx_rank(x) ? hx_dim(x, axis) : 1;
    for (int64_t done = 1; done < length; done *= 2) {
        hx_value *earlier = hx_slice(b, x, axis, 0, length - done, 1);
        hx_value *later = hx_slice(b, x, axis, done, length - done, 1);
        x = hx_concat(b, (hx_value *[]){hx_slice(b, x, axis, 0, done, 1), combine(b, earlier, later)}, 2, axis);
    }
    return x;
}

hx_value *hx_gather_elements(hx_builder *b, hx_value *x, hx_value *indices, int axis) {
    return hx_emit(b, HX_OP_GATHER_ELEMENTS, (hx_value *[]){x, indices}, 2, &(hx_attr){.index = {.axis = axis}});
}

hx_value *hx_gather_wrapping(hx_builder *b, hx_op op, hx_value *x, hx_value *indices, int axis) {
    return hx_emit(b, op, (hx_value *[]){x, indices}, 2, &(hx_attr){.index = {.axis = axis, .wraps = true}});
}

hx_value *hx_scatter_by(hx_builder *b, hx_op op, hx_value *x, hx_value *indices, hx_value *updates, int axis,
                        enum hx_combine combine) {
    if (x->type.dtype == HX_BOOL && combine == HX_COMBINE_ADD) combine = HX_COMBINE_MAX;
    if (x->type.dtype == HX_BOOL && combine == HX_COMBINE_MUL) combine = HX_COMBINE_MIN;
    return hx_emit(b, op, (hx_value *[]){x, indices, updates}, 3,
                   &(hx_attr){.index = {.axis = axis, .combine = combine}});
}

hx_value *hx_joint_diagonal(hx_builder *b, hx_value *x, int first, int second) {
    x = hx_move_axis(b, x, second, first + 1);
    if (!hx_builder_ok(b)) return x;
    int64_t length = hx_dim(x, first);
    hx_shape merged = {0};
    for (int axis = 0; axis < hx_rank(x); axis++)
        if (axis != first + 1) merged.dims[merged.rank++] = axis == first ? length * length : hx_dim(x, axis);
    return hx_slice(b, hx_reshape(b, x, merged), first, 0, length, length + 1);
}

hx_value *hx_varying_only_along(hx_builder *b, hx_value *x, int axis) {
    const hx_node *expansion = hx_made_by(x, HX_OP_EXPAND);
    hx_value *source = expansion ? hx_raise_rank(b, expansion->in[0], hx_rank(x)) : x;
    if (!hx_builder_ok(b) || hx_dim(source, axis) != hx_dim(x, axis) || hx_count(source) != hx_dim(x, axis))
        return NULL;
    return hx_flatten(b, source);
}

/* In this row, the column at which a lower triangle ends or an upper triangle begins. */
static int64_t triangle_edge(int64_t row, int64_t columns, int64_t offset, bool lower) {
    return HX_MAX(0, HX_MIN(columns, row + offset + lower));
}

hx_value *hx_triangle_indices(hx_builder *b, int64_t rows, int64_t columns, int64_t offset, bool lower) {
    if (!hx_shape_is_valid(&HX_SHAPE(rows, columns)))
        return hx_builder_fail(b, HX_BAD_MODEL, "no matrix has that size");
    if (rows > HX_MANY) return hx_builder_fail(b, HX_UNSUPPORTED, "more than %d rows are not supported", HX_MANY);
    int64_t count = 0;
    for (int64_t row = 0; row < rows; row++) {
        int64_t edge = triangle_edge(row, columns, offset, lower);
        count += lower ? edge : columns - edge;
    }
    void *data;
    hx_value *indices = hx_new_constant(b, (hx_type){HX_I64, HX_SHAPE(2, count)}, &data);
    int64_t *next = data;
    for (int64_t row = 0; data && row < rows; row++) {
        int64_t edge = triangle_edge(row, columns, offset, lower);
        for (int64_t column = lower ? 0 : edge; column < (lower ? edge : columns); column++, next++) {
            next[0] = row;
            next[count] = column;
        }
    }
    return indices;
}

hx_value *hx_first_extreme(hx_call *call, hx_op op, hx_value *x, int axis) {
    hx_builder *b = call->b;
    if (hx_rank(x) == 0) return x;
    if (!hx_will_differentiate(call)) return hx_along(b, op, x, axis);
    return hx_gather_elements(b, x, hx_arg_extreme(b, x, axis, op == HX_OP_AMIN), axis);
}
