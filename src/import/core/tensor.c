#include "import/core/tensor.h"

#include <string.h>

static hx_tensor *allocate(hx_builder *b, hx_tensor contents) {
    hx_tensor *tensor = hx_arena_copy(&b->scratch, &contents, 1, sizeof contents);
    if (!tensor) hx_builder_fail_memory(b);
    return tensor;
}

hx_tensor *hx_tensor_create(hx_builder *b, hx_value *value, hx_dtype dtype) {
    hx_tensor *tensor = allocate(
        b,
        (hx_tensor){.dtype = dtype, .shape = value->type.shape, .value = hx_cast(b, value, hx_computed_dtype(dtype))});
    if (tensor) tensor->root = tensor;
    return tensor;
}

bool hx_tensor_is_contiguous(const hx_tensor *tensor) {
    bool contiguous = true;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        contiguous &= tensor->shape.dims[axis] == 1 ||
                      tensor->layout.strides[axis] == hx_shape_span(&tensor->shape, axis + 1, tensor->shape.rank);
    return contiguous;
}

static hx_value *conjugate(hx_builder *b, hx_value *pairs) {
    hx_value *signs = hx_add_constant(b, NULL, (hx_type){HX_F32, HX_SHAPE(2)}, (float[]){1, -1}, NULL);
    return hx_mul(b, pairs, hx_cast(b, signs, pairs->type.dtype));
}

/* Applies the view's step to x, which has the shape of the view's base. */
static hx_value *apply_step(hx_builder *b, const hx_tensor *view, hx_value *x) {
    const hx_attr *attr = &view->attr;
    switch (view->step) {
    case HX_OP_RESHAPE: return hx_reshape(b, x, attr->shape);
    case HX_OP_PERMUTE: return hx_permute(b, x, attr->permute.axes);
    case HX_OP_EXPAND: return hx_expand(b, x, attr->shape);
    case HX_OP_SLICE:
        return hx_slice(b, x, view->axis, attr->slice.start[0], attr->slice.length[0], attr->slice.step[0]);
    case HX_OP_GATHER: return hx_emit(b, HX_OP_GATHER, (hx_value *[]){x, view->indices}, 2, attr);
    case HX_OP_MUL: return conjugate(b, x);
    default: return hx_dtype_is_float(x->type.dtype) && !hx_is_constant(x) ? hx_unary(b, HX_OP_DETACH, x) : x;
    }
}

static hx_value *scatter(hx_builder *b, hx_value *x, int axis, hx_value *indices, hx_value *updates) {
    hx_shape shape = x->type.shape;
    shape.dims[axis] = hx_count(indices);
    hx_value *in[] = {x, hx_reshape(b, indices, HX_SHAPE(hx_count(indices))), hx_reshape(b, updates, shape)};
    return hx_emit(b, HX_OP_SCATTER, in, 3, &(hx_attr){.index = {.axis = axis, .wraps = true}});
}

static hx_value *replace_slice(hx_builder *b, const hx_tensor *view, hx_value *old, hx_value *x) {
    int axis = view->axis;
    int64_t start = view->attr.slice.start[0], length = view->attr.slice.length[0], step = view->attr.slice.step[0];
    if (step != 1 && length > 1)
        return scatter(b, old, axis, hx_slice(b, hx_iota(b, HX_I32, hx_dim(old, axis)), 0, start, length, step), x);
    hx_value *parts[3];
    int count = 0;
    int64_t end = start + length;
    if (start > 0) parts[count++] = hx_slice(b, old, axis, 0, start, 1);
    parts[count++] = x;
    if (end < hx_dim(old, axis)) parts[count++] = hx_slice(b, old, axis, end, hx_dim(old, axis) - end, 1);
    return hx_concat(b, parts, count, axis);
}

/* The new value of the view's base after x is written to the view. base->value must be up to date. */
static hx_value *undo_step(hx_builder *b, const hx_tensor *view, hx_value *x) {
    int inverse[HX_MAX_RANK] = {0};
    switch (view->step) {
    case HX_OP_PERMUTE:
        for (int axis = 0; axis < view->shape.rank; axis++) inverse[view->attr.permute.axes[axis]] = axis;
        return hx_permute(b, x, inverse);
    case HX_OP_SLICE: return replace_slice(b, view, view->base->value, x);
    case HX_OP_GATHER: return scatter(b, view->base->value, view->axis, view->indices, x);
    case HX_OP_MUL: return conjugate(b, x);
    default: return hx_reshape(b, x, view->base->shape);
    }
}

/* Sets `toward` along the chain of views from `first` to `last`. A chain can be too long to follow by recursion. */
static void link_path(const hx_tensor *first, hx_tensor *last) {
    last->toward = NULL;
    for (; last != first; last = last->base) last->base->toward = last;
}

hx_value *hx_tensor_read(hx_builder *b, hx_tensor *tensor) {
    hx_tensor *current = tensor;
    while (current->version != tensor->root->version) current = current->base;
    link_path(current, tensor);
    for (hx_tensor *view = current->toward; view; view = view->toward) {
        hx_value *value = apply_step(b, view, view->base->value);
        if (!hx_builder_ok(b)) return value;
        view->value = value;
        view->version = tensor->root->version;
    }
    return tensor->value;
}

/* Writes x to a view that repeats elements, whose steps cannot be undone one by one. Applying the steps to the root's
 * flat positions shows where each element of the view belongs. */
static hx_value *scatter_into_root(hx_builder *b, hx_tensor *view, hx_value *x) {
    hx_tensor *root = view->root;
    int64_t count = hx_shape_count(&root->shape);
    hx_value *positions = hx_reshape(b, hx_iota(b, HX_I64, count), root->shape);
    link_path(root, view);
    for (const hx_tensor *step = root->toward; step; step = step->toward) positions = apply_step(b, step, positions);
    return hx_reshape(b, scatter(b, hx_reshape(b, root->value, HX_SHAPE(count)), 0, positions, x), root->shape);
}

void hx_tensor_write(hx_builder *b, hx_tensor *tensor, hx_value *value) {
    if (hx_builder_ok(b) && !hx_shape_equal(&value->type.shape, &tensor->shape))
        hx_builder_fail(b, HX_BAD_MODEL, "cannot write a value of shape %s to a tensor of shape %s",
                        hx_shape_text(&value->type.shape).text, hx_shape_text(&tensor->shape).text);
    value = hx_cast(b, value, hx_computed_dtype(tensor->dtype));
    /* Skip a write that changes nothing: `x[i] += y` ends by copying x[i] onto itself. */
    if (!hx_builder_ok(b) || hx_count(value) == 0 || (hx_tensor_read(b, tensor) == value && !hx_is_constant(value)))
        return;

    hx_tensor *root = tensor->root;
    hx_value *whole = value;
    if (tensor->may_repeat)
        whole = scatter_into_root(b, tensor, value);
    else
        for (const hx_tensor *view = tensor; view->base; view = view->base) whole = undo_step(b, view, whole);
    root->version++;
    if (hx_builder_ok(b)) root->value = whole;
}

static hx_tensor *add_view(hx_builder *b, hx_tensor *base, hx_tensor view) {
    view.value = apply_step(b, &view, hx_tensor_read(b, base));
    if (!hx_builder_ok(b)) return base;
    view.dtype = base->dtype;
    view.shape = view.value->type.shape;
    view.root = base->root;
    view.base = base;
    view.version = base->root->version;
    view.may_repeat |= base->may_repeat;
    hx_tensor *added = allocate(b, view);
    return added ? added : base;
}

hx_tensor *hx_view_reshape(hx_builder *b, hx_tensor *base, hx_shape shape) {
    return add_view(b, base, (hx_tensor){.step = HX_OP_RESHAPE, .attr.shape = shape});
}

hx_tensor *hx_view_squeeze(hx_builder *b, hx_tensor *base, int axis) {
    return hx_view_reshape(b, base, hx_squeeze(b, hx_tensor_read(b, base), axis)->type.shape);
}

hx_tensor *hx_view_unsqueeze(hx_builder *b, hx_tensor *base, int axis) {
    return hx_view_reshape(b, base, hx_unsqueeze(b, hx_tensor_read(b, base), axis)->type.shape);
}

hx_tensor *hx_view_permute(hx_builder *b, hx_tensor *base, const int *axes) {
    hx_tensor view = {.step = HX_OP_PERMUTE};
    memcpy(view.attr.permute.axes, axes, (size_t)base->shape.rank * sizeof *axes);
    return add_view(b, base, view);
}

hx_tensor *hx_view_move_axis(hx_builder *b, hx_tensor *base, int from, int to) {
    int axes[HX_MAX_RANK] = {0};
    for (int axis = 0, other = 0; axis < base->shape.rank; axis++) {
        if (axis != to && other == from) other++;
        axes[axis] = axis == to ? from : other++;
    }
    return hx_view_permute(b, base, axes);
}

hx_tensor *hx_view_expand(hx_builder *b, hx_tensor *base, hx_shape shape) {
    bool repeats = !hx_shape_is_valid(&shape) || hx_shape_count(&shape) != hx_shape_count(&base->shape);
    return add_view(b, base, (hx_tensor){.step = HX_OP_EXPAND, .attr.shape = shape, .may_repeat = repeats});
}

hx_tensor *hx_view_slice(hx_builder *b, hx_tensor *base, int axis, int64_t start, int64_t length, int64_t step) {
    return add_view(b, base, (hx_tensor){.step = HX_OP_SLICE, .axis = axis, .attr.slice = {{start}, {step}, {length}}});
}

hx_tensor *hx_view_diagonal(hx_builder *b, hx_tensor *base, int row_axis, int column_axis, int64_t offset) {
    int last = base->shape.rank - 1;
    int64_t rows = base->shape.dims[row_axis], columns = base->shape.dims[column_axis];
    hx_tensor *matrices = hx_view_move_axis(b, base, row_axis, last);
    matrices = hx_view_move_axis(b, matrices, column_axis - (column_axis > row_axis), last);
    hx_shape flat = matrices->shape;
    flat.rank = last;
    flat.dims[last - 1] = rows * columns;
    int64_t length = HX_MAX(offset >= 0 ? HX_MIN(rows, columns - offset) : HX_MIN(rows + offset, columns), 0);
    int64_t start = length == 0 ? 0 : offset >= 0 ? offset : -offset * columns;
    return hx_view_slice(b, hx_view_reshape(b, matrices, flat), last - 1, start, length, columns + 1);
}

hx_tensor *hx_view_gather(hx_builder *b, hx_tensor *base, int axis, hx_value *indices, bool may_repeat) {
    return add_view(b, base,
                    (hx_tensor){.step = HX_OP_GATHER,
                                .axis = axis,
                                .attr.index = {.axis = axis, .wraps = true},
                                .indices = indices,
                                .may_repeat = may_repeat});
}

hx_tensor *hx_view_conjugate(hx_builder *b, hx_tensor *base) {
    return add_view(b, base, (hx_tensor){.step = HX_OP_MUL});
}

hx_tensor *hx_view_detach(hx_builder *b, hx_tensor *base) {
    hx_tensor view = {.step = HX_OP_DETACH};
    memcpy((void *)view.lengths, (const void *)base->lengths, sizeof view.lengths);
    return add_view(b, base, view);
}

/* Converts an offset in the storage to a row-major position in `root`. Gives -1 if `root` has no element there. */
static int64_t position_in_root(const hx_tensor *root, const int *axes_by_stride, int64_t place) {
    if (root->layout.offset < 0) return -1; /* the offset is unknown, or the file is corrupt */
    int64_t position = 0, rest = place - root->layout.offset;
    for (int i = 0; i < root->shape.rank && rest > 0; i++) {
        int axis = axes_by_stride[i];
        int64_t stride = root->layout.strides[axis];
        int64_t index = stride > 0 ? HX_MIN(rest / stride, root->shape.dims[axis] - 1) : 0;
        rest -= index * stride;
        position += index * hx_shape_span(&root->shape, axis + 1, root->shape.rank);
    }
    return rest == 0 ? position : -1;
}

static bool find_positions(const hx_tensor *root, const hx_shape *shape, const hx_layout *layout, int64_t *positions) {
    int axes[HX_MAX_RANK] = {0};
    for (int axis = 0; axis < root->shape.rank; axis++) {
        int at = axis;
        for (; at > 0 && root->layout.strides[axes[at - 1]] < root->layout.strides[axis]; at--) axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    for (int64_t i = 0; i < hx_shape_count(shape); i++) {
        int64_t place = layout->offset, rest = i, reach;
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            if (__builtin_mul_overflow(rest % shape->dims[axis], layout->strides[axis], &reach) ||
                __builtin_add_overflow(place, reach, &place))
                return false;
            rest /= shape->dims[axis];
        }
        positions[i] = place < 0 ? -1 : position_in_root(root, axes, place);
        if (positions[i] < 0) return false;
    }
    return true;
}

hx_tensor *hx_view_strided(hx_builder *b, hx_tensor *base, hx_shape shape, const hx_layout *layout) {
    void *data = NULL;
    hx_value *indices = hx_new_constant(b, (hx_type){HX_I64, shape}, &data);
    if (!hx_builder_ok(b)) return base;
    int64_t *positions = data, count = hx_count(indices);
    if (!find_positions(base->root, &shape, layout, positions)) {
        hx_builder_fail(b, HX_UNSUPPORTED, "the view reaches outside the tensor that it is taken from");
        return base;
    }
    hx_tensor *flat = hx_view_reshape(b, base->root, HX_SHAPE(hx_shape_count(&base->root->shape)));
    int64_t step = count > 1 ? positions[1] - positions[0] : 1, even = 0;
    while (even < count && positions[even] == positions[0] + even * step) even++;
    if (step <= 0 || even < count) return hx_view_gather(b, flat, 0, indices, true);
    return hx_view_reshape(b, hx_view_slice(b, flat, 0, count ? positions[0] : 0, count, step), shape);
}
