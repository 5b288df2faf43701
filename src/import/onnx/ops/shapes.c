/* Ops that read a tensor's shape, change it, or make a tensor from one. */
#include <stdlib.h>

#include "import/onnx/ops/operands.h"
#include "import/onnx/sizes.h"

static void identity(hx_call *call) {
    hx_operand operand = hx_call_operand(call, hx_find_argument(call, "value"));
    hx_arg_irrelevant(call, "value");
    if (hx_expect(call, operand.kind != HX_OPERAND_NUMBER, "its value is not a tensor"))
        hx_yield_operand(call, operand);
}

/* Its value is a tensor, or else an int64 or a float32, or a list of those. */
static void constant(hx_call *call) {
    static const char *const names[] = {"value_int", "value_ints", "value_float", "value_floats"};
    for (size_t i = 0; i < HX_COUNT(names); i++) {
        if (!hx_has_arg(call, names[i])) continue;
        bool is_list = i % 2, is_float = i / 2;
        hx_ints ints = is_float ? (hx_ints){0} : hx_arg_ints(call, names[i]);
        hx_reals reals = is_float ? hx_arg_reals(call, names[i]) : (hx_reals){0};
        hx_shape shape = is_list ? HX_SHAPE(ints.count + reals.count) : HX_SCALAR_SHAPE;
        if (!hx_expect(call, is_list || ints.count + reals.count == 1, "its %s is not one number", names[i])) return;
        const void *data = is_float ? (void *)reals.items : (void *)ints.items;
        hx_value *value = hx_add_constant(call->b, NULL, (hx_type){is_float ? HX_F64 : HX_I64, shape}, data, NULL);
        hx_yield(call, is_float ? hx_cast(call->b, value, HX_F32) : value);
        return;
    }
    identity(call);
}

static int64_t clamped_axis(int64_t axis, int rank) { return axis < 0 ? HX_MAX(axis + rank, 0) : HX_MIN(axis, rank); }

static void shape_of(hx_call *call) {
    hx_builder *b = call->b;
    const hx_tensor *x = hx_arg_tensor(call, "data");
    int rank = x->shape.rank, count = 0;
    int64_t start = clamped_axis(hx_arg_int(call, "start", 0), rank),
            end = clamped_axis(hx_arg_int(call, "end", rank), rank);
    hx_value *sizes[HX_MAX_RANK];
    for (int64_t axis = start; axis < end; axis++) sizes[count++] = hx_flatten(b, hx_extent_of(b, x, (int)axis).length);
    hx_yield(call, count ? hx_concat(b, sizes, count, 0) : hx_iota(b, HX_I64, 0));
}

static void size_of(hx_call *call) { hx_yield(call, hx_actual_count(call->b, hx_arg_tensor(call, "data"), ~0)); }

static hx_number size_along(const hx_tensor *x, int axis) {
    return x->lengths[axis] ? (hx_number){HX_I64, .value = x->lengths[axis]} : hx_int_number(x->shape.dims[axis]);
}

/* If the sizes name the length of each of x's bounded axes, in order and with equal parts between, then the reshape
 * leaves those axes alone. Returns that reshape, or NULL. */
static hx_tensor *reshaped_around_lengths(hx_call *call, hx_tensor *x, hx_numbers sizes) {
    hx_shape shape = {sizes.count};
    int sources[HX_MAX_RANK] = {0}, left = hx_bounded_axes(x);
    for (int i = 0; i < sizes.count; i++) {
        sources[i] = sizes.items[i].value && left ? __builtin_ctz((unsigned)left) : -1;
        if (sizes.items[i].value && (!left || sizes.items[i].value != x->lengths[sources[i]])) return NULL;
        shape.dims[i] = sources[i] < 0 ? sizes.items[i].integer : x->shape.dims[sources[i]];
        if (sources[i] >= 0) left &= left - 1;
    }
    if (left) return NULL;
    hx_tensor *y = hx_aten(call, "view", HX_ARG("self", hx_tensor_read(call->b, x)), HX_ARG("size", shape));
    for (int i = 0; hx_ok(call) && i < sizes.count; i++)
        if (sources[i] >= 0 && hx_shape_span(&y->shape, 0, i) != hx_shape_span(&x->shape, 0, sources[i])) return NULL;
    y = hx_tensor_like(call->b, y, hx_tensor_read(call->b, y), x->dtype);
    return hx_move_lengths(call->b, y, x, sources);
}

/* Gives a bounded x the one length with which it has `count` elements. */
static hx_tensor *with_count(hx_call *call, hx_tensor *x, int64_t count) {
    int axis = __builtin_ctz((unsigned)hx_bounded_axes(x));
    int64_t length = count / HX_MAX(hx_shape_count(&x->shape) / HX_MAX(x->shape.dims[axis], 1), 1);
    return hx_conform(call->b, x, axis, (hx_extent){length, hx_int_scalar(call->b, HX_I64, length)});
}

/* A size that depends on the data is treated as -1, since the other sizes determine it. */
static void yield_reshaped(hx_call *call, hx_tensor *x, hx_numbers sizes) {
    HX_REFUSE_IF(call, sizes.count > HX_MAX_RANK, "tensors of more than %d axes are not supported", HX_MAX_RANK);
    hx_tensor *y = hx_bounded_axes(x) ? reshaped_around_lengths(call, x, sizes) : NULL;
    if (y) {
        hx_yield_tensor(call, y);
        return;
    }
    hx_shape shape = {sizes.count};
    int unknown = 0;
    for (int i = 0; i < sizes.count; i++) {
        shape.dims[i] = sizes.items[i].value ? -1 : sizes.items[i].integer;
        unknown += shape.dims[i] == -1;
    }
    HX_REFUSE_IF(call, unknown > 1, "more than one of its sizes is -1 or depends on the data");
    if (!unknown && hx_bounded_axes(x) && hx_shape_is_valid(&shape)) x = with_count(call, x, hx_shape_count(&shape));
    if (hx_bounded_axes(x))
        hx_yield_aten(call, "view", HX_ARG("self", x), HX_ARG("size", shape), HX_RESULT_SHAPE(shape));
    else
        hx_yield_aten(call, "view", HX_ARG("self", x), HX_ARG("size", shape));
}

static void reshape(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data");
    hx_numbers sizes = hx_arg_sizes(call, "shape");
    bool copies_zeros = !hx_arg_bool(call, "allowzero", false);
    for (int i = 0; copies_zeros && i < sizes.count; i++)
        if (!sizes.items[i].value && sizes.items[i].integer == 0 &&
            hx_expect(call, i < x->shape.rank, "its size %d is 0, and there is no such axis to copy", i))
            sizes.items[i] = size_along(x, i);
    yield_reshaped(call, x, sizes);
}

static void flatten(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "input");
    int64_t given = hx_arg_int(call, "axis", 1);
    int rank = x->shape.rank, axis = given == rank ? rank : hx_wrap_axis(call, given, rank), leading = (1 << axis) - 1;
    hx_number sizes[] = {hx_number_of(call->b, hx_actual_count(call->b, x, leading)),
                         hx_number_of(call->b, hx_actual_count(call->b, x, ~leading))};
    yield_reshaped(call, x, (hx_numbers){sizes, 2});
}

static void squeeze(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data");
    int axes = hx_axis_mask(hx_arg_axis_list(call, "axes", x->shape.rank, 0));
    HX_REFUSE_IF(call, !axes && hx_bounded_axes(x), "it needs `axes` if a length depends on the data");
    for (int axis = 0, is_given = axes; !is_given && axis < x->shape.rank; axis++)
        axes |= (x->shape.dims[axis] == 1) << axis;
    hx_yield_tensor(call, hx_remove_unit_axes(call, x, axes));
}

static void unsqueeze(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data");
    int rank = x->shape.rank + hx_arg_ints(call, "axes").count;
    HX_REFUSE_IF(call, rank > HX_MAX_RANK, "tensors of more than %d axes are not supported", HX_MAX_RANK);
    hx_yield_tensor(call, hx_add_unit_axes(call, x, hx_axis_mask(hx_arg_axis_list(call, "axes", rank, 0))));
}

/* Unlike torch.expand, this broadcasts both ways: a size of 1 keeps the operand's axis. */
static void yield_expanded(hx_call *call, hx_tensor *x, hx_numbers given) {
    int rank = HX_MAX(given.count, x->shape.rank);
    HX_REFUSE_IF(call, rank > HX_MAX_RANK, "tensors of more than %d axes are not supported", HX_MAX_RANK);
    x = hx_add_unit_axes(call, x, (1 << (rank - x->shape.rank)) - 1);
    hx_number sizes[HX_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        hx_number size = axis < rank - given.count ? hx_int_number(1) : given.items[axis - rank + given.count];
        bool keeps = size.value ? x->shape.dims[axis] != 1 || x->lengths[axis] : size.integer == 1;
        if (!hx_expect(call, size.value || size.integer >= 0, "one of its sizes is negative")) return;
        if (size.value && x->lengths[axis] && size.value != x->lengths[axis])
            hx_assert(call->b,
                      hx_max(call->b, hx_equal(call->b, size.value, x->lengths[axis]), hx_is(call->b, size.value, 1)),
                      "Expand cannot repeat an axis whose length depends on the data");
        if (!keeps && x->lengths[axis])
            x = hx_conform(call->b, x, axis, (hx_extent){size.integer, hx_number_value(call->b, size, HX_I64)});
        sizes[axis] = keeps ? hx_int_number(-1) : size;
    }
    hx_yield_keeping(call, hx_aten(call, "expand", HX_ARG("self", x), HX_ARG("size", (hx_numbers){sizes, rank})), x,
                     ~0);
}

static void expand(hx_call *call) { yield_expanded(call, hx_arg_tensor(call, "input"), hx_arg_sizes(call, "shape")); }

static void constant_of_shape(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *value =
        hx_has_arg(call, "value") ? hx_arg_tensor(call, "value") : hx_tensor_create(b, hx_f32(b, 0), HX_F32);
    if (hx_ok(call)) yield_expanded(call, hx_view_reshape(b, value, HX_SCALAR_SHAPE), hx_arg_sizes(call, "shape"));
}

static hx_number range_setting(hx_call *call, const char *name) {
    hx_value *x = hx_arg(call, name);
    return hx_expect(call, hx_count(x) == 1, "its %s is not one number", name) ? hx_size_at(call->b, x, 0)
                                                                               : hx_int_number(0);
}

static void range(hx_call *call) {
    hx_builder *b = call->b;
    hx_dtype dtype = hx_arg_torch_dtype(call, "start");
    hx_number start = range_setting(call, "start"), end = range_setting(call, "limit"),
              step = range_setting(call, "delta");
    hx_arg_irrelevant(call, "stash_type"); /* 16-bit floats are computed in float32 anyway */
    if (!hx_expect(call, step.value || step.real != 0, "its delta is 0")) return;
    int64_t distance;
    bool descends = step.integer < 0;
    if (step.dtype == HX_I64 && !step.value &&
        hx_fixed_distance(descends ? end : start, descends ? start : end, &distance)) {
        int64_t count = distance ? llabs((distance - 1) / step.integer) + 1 : 0;
        hx_yield_aten(call, "arange", HX_ARG("start", start), HX_ARG("end", end), HX_ARG("step", step), HX_DTYPE(dtype),
                      HX_RESULT_SHAPE(HX_SHAPE(count)));
        return;
    }
    bool is_empty = !start.value && !end.value && !step.value && (end.real - start.real) / step.real <= 0;
    /* Exporters cast a length to a float to count in floats. The count is the same over the next whole number. */
    if (end.value && end.dtype == HX_F64 && !start.value && !step.value && start.real == 0 && step.real == 1) {
        const hx_node *cast = hx_made_by(end.value, HX_OP_CAST);
        end = hx_number_of(
            b, hx_cast(b, cast && !hx_has_float_dtype(cast->in[0]) ? cast->in[0] : hx_ceil(b, end.value), HX_I64));
        start = hx_int_number(0), step = hx_int_number(1);
    }
    hx_yield_aten(call, "arange", HX_ARG("start", start), HX_ARG("end", is_empty ? start : end), HX_ARG("step", step),
                  HX_DTYPE(dtype));
}

static void eye_like(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *like = hx_arg_tensor(call, "input");
    if (!hx_has_rank(call, like, 2, 2)) return;
    hx_value *x = hx_tensor_read(b, like), *offset = hx_int_scalar(b, HX_I64, hx_arg_int(call, "k", 0));
    hx_value *ones = hx_equal(b, hx_sub(b, hx_positions(b, x, 1, HX_I64), hx_positions(b, x, 0, HX_I64)), offset);
    hx_yield_tensor(call, hx_tensor_like(b, like, ones, hx_onnx_arg_dtype(call, "dtype", like->dtype, NULL)));
}

const hx_onnx_op hx_onnx_shapes_ops[] = {
    {"Identity", "value", identity, .takes_bounded = true},
    {"Constant", "", constant},
    {"Shape", "data", shape_of, .takes_bounded = true},
    {"Size", "data", size_of, .takes_bounded = true},
    {"Reshape", "data shape", reshape, .takes_bounded = true},
    {"Flatten", "input", flatten, .takes_bounded = true},
    {"Squeeze", "data axes", squeeze, .takes_bounded = true},
    {"Unsqueeze com.microsoft.ExpandDims", "data axes", unsqueeze, .takes_bounded = true},
    {"Expand", "input shape", expand, .takes_bounded = true},
    {"ConstantOfShape", "shape", constant_of_shape},
    {"Range", "start limit delta", range},
    {"EyeLike", "input", eye_like, .takes_bounded = true},
    {0},
};
