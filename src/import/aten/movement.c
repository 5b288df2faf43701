/* Ops that join, repeat or reorder elements into a new tensor. */
#include "import/aten/families.h"
#include "import/aten/search.h"

static hx_values read_parts(hx_call *call) {
    hx_values parts = hx_arg_list(call, "tensors");
    for (int i = 0; i < parts.count; i++) parts.items[i] = hx_cast(call->b, parts.items[i], hx_result_dtype(call, 0));
    return parts;
}

static void yield_joined(hx_call *call, hx_values parts, int64_t axis) {
    /* PyTorch's cat ignores a part of shape [0], whatever the shapes of the other parts. */
    int kept = 0;
    for (int i = 0; i < parts.count; i++)
        if (hx_rank(parts.items[i]) != 1 || hx_count(parts.items[i]) != 0) parts.items[kept++] = parts.items[i];
    if (kept == 0)
        hx_yield(call, hx_full(call->b, hx_result_dtype(call, 0), HX_SHAPE(0), 0));
    else
        hx_yield(call, hx_concat(call->b, parts.items, kept, hx_wrap_axis(call, axis, hx_rank(parts.items[0]))));
}

static void concatenate(hx_call *call) { yield_joined(call, read_parts(call), hx_arg_int(call, "dim", 0)); }

static void stack(hx_call *call) {
    hx_values parts = read_parts(call);
    int axis = hx_arg_axis(call, "dim", parts.count ? hx_rank(parts.items[0]) + 1 : 1, 0);
    for (int i = 0; i < parts.count; i++) parts.items[i] = hx_unsqueeze(call->b, parts.items[i], axis);
    yield_joined(call, parts, axis);
}

enum { VERTICAL, HORIZONTAL, IN_DEPTH, AS_COLUMNS };

static void stack_by_convention(hx_call *call) {
    hx_values parts = read_parts(call);
    for (int i = 0; i < parts.count; i++) {
        hx_value *part =
            hx_raise_rank(call->b, parts.items[i], call->variant == VERTICAL || call->variant == IN_DEPTH ? 2 : 1);
        if ((call->variant == IN_DEPTH && hx_rank(part) == 2) || (call->variant == AS_COLUMNS && hx_rank(part) == 1))
            part = hx_unsqueeze(call->b, part, -1);
        parts.items[i] = part;
    }
    bool are_vectors = parts.count > 0 && hx_rank(parts.items[0]) == 1;
    yield_joined(call, parts, call->variant == AS_COLUMNS ? 1 : are_vectors ? 0 : call->variant);
}

/* Repeats an axis: [a, b] becomes [a, a, b, b] if `each`, and otherwise [a, b, a, b]. Intermediates have rank 4. */
static hx_value *repeat_axis(hx_builder *b, hx_value *x, int axis, int64_t times, bool each) {
    hx_shape shape = x->type.shape;
    if (times == 1 || !hx_builder_ok(b)) return x;
    if (times < 0 || __builtin_mul_overflow(shape.dims[axis], times, &shape.dims[axis]))
        return hx_builder_fail(b, HX_BAD_MODEL, "cannot repeat %lld times", (long long)times);
    if (hx_dim(x, axis) == 1) return hx_expand(b, x, shape);
    hx_shape spread = HX_SHAPE(hx_shape_span(&shape, 0, axis), 1, 1, hx_shape_span(&shape, axis + 1, shape.rank));
    spread.dims[each ? 1 : 2] = hx_dim(x, axis);
    x = hx_reshape(b, x, spread);
    spread.dims[each ? 2 : 1] = times;
    return hx_reshape(b, hx_expand(b, x, spread), shape);
}

static void repeat(hx_call *call) {
    hx_shape times = hx_arg_shape(call, hx_has_arg(call, "dims") ? "dims" : "repeats");
    hx_value *x = hx_raise_rank(call->b, hx_arg(call, "self"), times.rank);
    for (int i = 0; i < times.rank; i++) x = repeat_axis(call->b, x, hx_rank(x) - times.rank + i, times.dims[i], false);
    hx_yield(call, x);
}

/* The source index of each position in repeat_interleave's result: the number of running totals at or below it. */
static hx_value *repeated_indices(hx_call *call, hx_value *repeats, int axis) {
    hx_builder *b = call->b;
    hx_value *totals = hx_along(b, HX_OP_CUMSUM, hx_cast(b, repeats, HX_I64), 0);
    int64_t length = hx_arg_int(call, "output_size", 0), count = hx_count(totals);
    if (!hx_ok(call) || !hx_is_constant(totals)) {
        if (!hx_result_size(call, 0, axis, &length)) return hx_refuse(call, HX_DATA_DEPENDENT_SHAPE);
        hx_value *places = hx_unsqueeze(b, hx_iota(b, HX_I64, length), 0);
        return hx_cast(b, hx_flatten(b, hx_search_rows(b, hx_unsqueeze(b, totals, 0), places, count, true)), HX_I64);
    }
    const int64_t *ends = totals->data;
    void *data = NULL;
    hx_value *indices = hx_new_constant(b, (hx_type){HX_I64, HX_SHAPE(count ? ends[count - 1] : 0)}, &data);
    for (int64_t i = 0, item = 0; data && i < hx_count(indices); i++) {
        while (ends[item] <= i) item++;
        ((int64_t *)data)[i] = item;
    }
    return indices;
}

static void repeat_interleave(hx_call *call) {
    hx_builder *b = call->b;
    if (!hx_has_arg(call, "self")) {
        hx_yield(call, repeated_indices(call, hx_arg(call, "repeats"), 0));
        return;
    }
    hx_value *x = hx_arg(call, "self"), *repeats = hx_arg(call, "repeats");
    if (!hx_has_arg(call, "dim") || hx_rank(x) == 0) x = hx_flatten(b, x);
    int axis = hx_arg_axis(call, "dim", hx_rank(x), 0);
    if (hx_count(repeats) == 1 && hx_is_constant(repeats)) {
        hx_arg_irrelevant(call, "output_size"); /* the result's shape is checked anyway */
        hx_yield(call, repeat_axis(b, x, axis, hx_arg_int(call, "repeats", 1), true));
    } else {
        hx_yield(call,
                 hx_gather(b, x, repeated_indices(call, hx_expand(b, repeats, HX_SHAPE(hx_dim(x, axis))), axis), axis));
    }
}

static hx_value *reverse(hx_builder *b, hx_value *x, int axis) {
    return axis >= hx_rank(x) || hx_dim(x, axis) <= 1 ? x
                                                      : hx_slice(b, x, axis, hx_dim(x, axis) - 1, hx_dim(x, axis), -1);
}

static void flip(hx_call *call) {
    hx_value *x = hx_arg(call, "self");
    hx_ints axes = hx_arg_ints(call, "dims");
    for (int i = 0; i < axes.count; i++) x = reverse(call->b, x, hx_wrap_axis(call, axes.items[i], hx_rank(x)));
    hx_yield(call, x);
}

static void flip_one(hx_call *call) { hx_yield(call, reverse(call->b, hx_arg(call, "self"), call->variant)); }

static void rotate(hx_call *call) {
    hx_value *x = hx_arg(call, "self");
    int64_t turns = hx_arg_int(call, "k", 1) & 3;
    hx_shape plane = hx_has_arg(call, "dims") ? hx_arg_shape(call, "dims") : HX_SHAPE(0, 1);
    int first = hx_wrap_axis(call, plane.dims[0], hx_rank(x)), second = hx_wrap_axis(call, plane.dims[1], hx_rank(x));
    if (turns >= 2) x = reverse(call->b, x, first);
    if (turns == 1 || turns == 2) x = reverse(call->b, x, second);
    hx_yield(call, turns % 2 ? hx_transpose(call->b, x, first, second) : x);
}

static hx_value *roll_axis(hx_builder *b, hx_value *x, int axis, int64_t shift) {
    int64_t size = hx_rank(x) ? hx_dim(x, axis) : 0, wrapped = size ? (shift % size + size) % size : 0;
    if (wrapped == 0) return x;
    hx_value *parts[] = {hx_slice(b, x, axis, size - wrapped, wrapped, 1), hx_slice(b, x, axis, 0, size - wrapped, 1)};
    return hx_concat(b, parts, 2, axis);
}

static void roll(hx_call *call) {
    hx_value *self = hx_arg(call, "self");
    hx_ints shifts = hx_arg_ints(call, "shifts"), axes = hx_arg_ints(call, "dims");
    if (shifts.count != HX_MAX(axes.count, 1)) hx_refuse(call, "it needs one shift for each axis");
    hx_value *x = axes.count ? self : hx_flatten(call->b, self);
    for (int i = 0; hx_ok(call) && i < shifts.count; i++)
        x = roll_axis(call->b, x, axes.count ? hx_wrap_axis(call, axes.items[i], hx_rank(x)) : 0, shifts.items[i]);
    hx_yield(call, hx_reshape(call->b, x, self->type.shape));
}

/* fftshift, or with a variant of -1 its inverse: rolls by half of each axis. */
static void center_spectrum(hx_call *call) {
    hx_value *x = hx_arg(call, "self");
    int axes = hx_arg_axes(call, "dim", hx_rank(x));
    for (int axis = 0; axis < hx_rank(x); axis++)
        if (axes >> axis & 1) x = roll_axis(call->b, x, axis, call->variant * (hx_dim(x, axis) / 2));
    hx_yield(call, x);
}

static void cartesian_product(hx_call *call) {
    hx_builder *b = call->b;
    hx_values factors = hx_arg_list(call, "tensors");
    HX_REFUSE_IF(call, factors.count > HX_MAX_RANK, "more than %d factors are not supported", HX_MAX_RANK);
    if (factors.count == 1) { /* PyTorch returns the tensor itself */
        hx_tensors lone = hx_arg_tensors(call, "tensors");
        if (lone.count) hx_yield_tensor(call, lone.items[0]);
        return;
    }
    hx_shape grid = {factors.count};
    for (int i = 0; i < grid.rank; i++) grid.dims[i] = hx_count(factors.items[i]);
    for (int i = 0; i < grid.rank; i++) {
        hx_value *column = hx_flatten(b, hx_expand(b, hx_laid_along(b, factors.items[i], i, grid.rank), grid));
        factors.items[i] = hx_unsqueeze(b, column, 1);
    }
    hx_yield(call, hx_concat(b, factors.items, factors.count, -1));
}

enum { TO_SPACE, TO_CHANNELS };

static void pixel_shuffle(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    bool to_space = call->variant == TO_SPACE;
    int64_t factor = hx_arg_int(call, to_space ? "upscale_factor" : "downscale_factor", 1);
    hx_shape shape = x->type.shape;
    HX_REFUSE_IF(call, shape.rank < 3 || shape.rank > HX_MAX_RANK || factor < 1 || factor > INT16_MAX,
                 "its input or factor is out of range");
    int64_t *dims = &shape.dims[shape.rank - 3], batch = hx_shape_span(&shape, 0, shape.rank - 3);
    if (to_space) {
        dims[0] /= factor * factor;
        x = hx_reshape(b, x, HX_SHAPE(batch * dims[0], factor, factor, dims[1], dims[2]));
        x = hx_permute(b, x, (int[]){0, 3, 1, 4, 2});
        dims[1] *= factor;
        dims[2] *= factor;
    } else {
        dims[1] /= factor;
        dims[2] /= factor;
        x = hx_reshape(b, x, HX_SHAPE(batch * dims[0], dims[1], factor, dims[2], factor));
        x = hx_permute(b, x, (int[]){0, 2, 4, 1, 3});
        dims[0] *= factor * factor;
    }
    hx_yield(call, hx_reshape(b, x, shape));
}

static void channel_shuffle(hx_call *call) {
    hx_value *x = hx_arg(call, "self");
    int64_t groups = hx_arg_int(call, "groups", 1);
    HX_REFUSE_IF(call, hx_rank(x) < 2 || groups < 1, "its input or group count is out of range");
    const hx_shape *shape = &x->type.shape;
    hx_shape grouped = HX_SHAPE(hx_dim(x, 0), groups, hx_dim(x, 1) / groups, hx_shape_span(shape, 2, shape->rank));
    hx_yield(call, hx_reshape(call->b, hx_transpose(call->b, hx_reshape(call->b, x, grouped), 1, 2), *shape));
}

const hx_rule hx_movement_rules[] = {
    {"cat concat concatenate", concatenate},
    {"stack", stack},
    {"vstack row_stack", stack_by_convention, VERTICAL},
    {"hstack", stack_by_convention, HORIZONTAL},
    {"dstack", stack_by_convention, IN_DEPTH},
    {"column_stack", stack_by_convention, AS_COLUMNS},
    {"repeat tile", repeat},
    {"repeat_interleave", repeat_interleave},
    {"flip", flip},
    {"flipud", flip_one, 0},
    {"fliplr", flip_one, 1},
    {"rot90", rotate},
    {"roll", roll},
    {"fft_fftshift", center_spectrum, 1},
    {"fft_ifftshift", center_spectrum, -1},
    {"cartesian_prod", cartesian_product},
    {"pixel_shuffle", pixel_shuffle, TO_SPACE},
    {"pixel_unshuffle", pixel_shuffle, TO_CHANNELS},
    {"channel_shuffle native_channel_shuffle", channel_shuffle},
    {0},
};
