/* Ops that read or write by indices. In ONNX, a negative index counts from the end. */
#include "import/onnx/ops/indexing.h"

#include "import/onnx/ops/operands.h"

static hx_tensor *read_indices(hx_call *call) {
    hx_tensor *indices = hx_arg_tensor(call, "indices");
    hx_expect(call, indices->dtype == HX_I32 || indices->dtype == HX_I64, "its indices are not int32 or int64");
    return indices;
}

static void gather(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data"), *indices = read_indices(call), *subscripts[HX_MAX_RANK] = {0};
    int axis = hx_arg_axis(call, "axis", x->shape.rank, 0);
    if (!hx_has_rank(call, x, 1, HX_MAX_RANK)) return;
    hx_value *index = hx_tensor_read(call->b, indices);
    subscripts[axis] = indices;
    if (hx_rank(index) == 0 && hx_is_constant(index))
        hx_yield_tensor(call, hx_take_item(call, x, axis, hx_load_int(index->type.dtype, index->data, 0)));
    else
        hx_yield_aten(call, "index.Tensor", HX_ARG("self", x), HX_ARG("indices", (hx_tensors){subscripts, axis + 1}));
}

/* Reads the indices into an axis for an ATen op that takes no negative ones. */
static hx_tensor *read_wrapped_indices(hx_call *call, const hx_tensor *x, int axis) {
    hx_builder *b = call->b;
    hx_tensor *indices = read_indices(call);
    hx_value *given = hx_tensor_read(b, indices), *vector = NULL;
    if (!hx_has_rank(call, indices, HX_MAX(x->shape.rank, 1), x->shape.rank) || hx_limits_of(given).lowest >= 0)
        return indices;
    /* Indices that were expanded from a vector stay so, since they select whole slices. */
    if (hx_count(given) > 0) vector = hx_varying_only_along(b, given, axis);
    if (vector) given = hx_laid_along(b, vector, axis, x->shape.rank);
    hx_value *length = hx_cast(b, hx_extent_of(b, x, axis).length, indices->dtype);
    hx_value *wrapped = hx_where(b, hx_is_below(b, given, 0), hx_add(b, given, length), given);
    return hx_tensor_like(b, indices, hx_expand(b, wrapped, indices->shape), indices->dtype);
}

static void gather_elements(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "data"), *indices = read_indices(call);
    int axis = hx_arg_axis(call, "axis", x->shape.rank, 0);
    bool is_whole = !hx_bounded_axes(x) && !hx_bounded_axes(indices) && hx_shape_count(&indices->shape) > 0;
    for (int other = 0; other < x->shape.rank; other++)
        is_whole &= other == axis || x->shape.dims[other] == indices->shape.dims[other];
    if (is_whole) {
        hx_yield_aten(call, "take_along_dim", HX_ARG("self", x), HX_ARG("indices", indices), HX_ARG("dim", axis));
        return;
    }
    hx_value *y = hx_aten_value(call, "gather", HX_ARG("self", x), HX_ARG("dim", axis),
                                HX_ARG("index", read_wrapped_indices(call, x, axis)));
    hx_yield_tensor(call, hx_tensor_like(b, indices, y, x->dtype));
}

/* Splits the indices' last axis into one subscript for each axis of x, after those of `batch_rank` shared axes. */
static hx_tensors read_subscripts(hx_call *call, const hx_tensor *x, int64_t batch_rank) {
    hx_builder *b = call->b;
    hx_tensor *indices = read_indices(call), **subscripts = hx_call_alloc(call, HX_MAX_RANK, sizeof(hx_tensor *));
    int last = indices->shape.rank - 1, count = 0;
    if (!hx_expect(call,
                   batch_rank >= 0 && batch_rank <= last && indices->shape.dims[last] <= x->shape.rank - batch_rank,
                   "its indices do not fit the tensor's axes"))
        return (hx_tensors){0};
    if (indices->lengths[last]) hx_refuse(call, "the number of its coordinates depends on the data");
    for (; count < batch_rank; count++) {
        if (indices->lengths[count]) hx_refuse(call, "the length of a batch axis depends on the data");
        hx_expect(call, indices->shape.dims[count] == x->shape.dims[count], "its batch axes differ");
        subscripts[count] =
            hx_tensor_create(b, hx_laid_along(b, hx_iota(b, HX_I64, x->shape.dims[count]), count, last), HX_I64);
    }
    for (int64_t i = 0; i < indices->shape.dims[last]; i++) subscripts[count++] = hx_take_item(call, indices, last, i);
    return (hx_tensors){subscripts, count};
}

static void gather_nd(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data");
    hx_yield_aten(call, "index.Tensor", HX_ARG("self", x),
                  HX_ARG("indices", read_subscripts(call, x, hx_arg_int(call, "batch_dims", 0))));
}

enum { SET, ADD };

/* The name that ATen has for the reduction, or NULL if updates replace the old values. */
static const char *reduction_name(int reduction) {
    static const char *const names[] = {NULL, "sum", "prod", "amax", "amin", "mean"};
    return names[reduction];
}

static int read_reduction(hx_call *call) { return hx_arg_choice(call, "reduction", "none add mul max min mean"); }

static void scatter_elements(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data");
    int axis = hx_arg_axis(call, "axis", x->shape.rank, 0);
    hx_tensor *y =
        hx_aten(call, "scatter.reduce", HX_ARG("self", x), HX_ARG("dim", axis),
                HX_ARG("index", read_wrapped_indices(call, x, axis)), HX_ARG("src", hx_arg_tensor(call, "updates")),
                HX_ARG("reduce", reduction_name(read_reduction(call))));
    hx_yield_keeping(call, y, x, ~0);
}

/* index_put can only set or add. Other reductions go by the flat position of each slice. */
static hx_value *reduce_slices(hx_call *call, hx_tensor *x, hx_tensors subscripts, hx_tensor *updates, int reduction) {
    hx_builder *b = call->b;
    hx_shape indexed = x->shape;
    indexed.rank = subscripts.count;
    int64_t count = hx_shape_count(&indexed), width = hx_shape_span(&x->shape, indexed.rank, x->shape.rank);
    if (hx_bounded_axes(x) || hx_bounded_axes(updates) || hx_bounded_axes(subscripts.items[0]))
        return hx_refuse(call, "if a length depends on the data, its reduction must be none or add");
    hx_value *places =
        hx_aten_value(call, "index.Tensor", HX_ARG("self", hx_reshape(b, hx_iota(b, HX_I64, count), indexed)),
                      HX_ARG("indices", subscripts));
    hx_value *rows = hx_aten_value(call, "index_reduce", HX_ARG("self", hx_view_reshape(b, x, HX_SHAPE(count, width))),
                                   HX_ARG("index", places), HX_ARG("reduce", reduction_name(reduction)),
                                   HX_ARG("source", hx_view_reshape(b, updates, HX_SHAPE(hx_count(places), width))));
    return hx_reshape(b, rows, x->shape);
}

static void scatter_nd(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data"), *updates = hx_arg_tensor(call, "updates");
    hx_tensors subscripts = read_subscripts(call, x, 0);
    int reduction = read_reduction(call);
    HX_REFUSE_IF(call, subscripts.count == 0, "its indices have no coordinates");
    hx_yield_like(call,
                  reduction > ADD ? reduce_slices(call, x, subscripts, updates, reduction)
                                  : hx_aten_value(call, "index_put", HX_ARG("self", x), HX_ARG("indices", subscripts),
                                                  HX_ARG("values", updates), HX_ARG("accumulate", reduction == ADD)),
                  x);
}

hx_value *hx_write_cache(hx_call *call, hx_value *cache, hx_value *update, int axis, hx_value *positions) {
    hx_builder *b = call->b;
    if (!hx_needs_rank(call, update, hx_rank(cache), hx_rank(cache)) || !hx_needs_rank(call, positions, 2, 2))
        return cache;
    if (hx_dim(positions, 0) == 1)
        return hx_aten_value(call, "index_copy", HX_ARG("self", cache), HX_ARG("dim", axis), HX_ARG("index", positions),
                             HX_ARG("source", update));
    hx_shape spread = {hx_rank(cache)};
    for (int i = 0; i < spread.rank; i++) spread.dims[i] = i == 0 || i == axis ? hx_dim(positions, i > 0) : 1;
    return hx_aten_value(call, "scatter.src", HX_ARG("self", cache), HX_ARG("dim", axis), HX_ARG("src", update),
                         HX_ARG("index", hx_expand(b, hx_reshape(b, positions, spread), update->type.shape)));
}

static void tensor_scatter(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *cache = hx_arg(call, "past_cache"), *update = hx_arg(call, "update");
    hx_value *starts =
        hx_has_arg(call, "write_indices") ? hx_arg_as(call, "write_indices", HX_I64) : hx_int_scalar(b, HX_I64, 0);
    int axis = hx_arg_axis(call, "axis", hx_rank(cache), -2);
    if (!hx_expect(call, axis > 0 && hx_rank(update) == hx_rank(cache),
                   "its axis or its update does not fit the cache"))
        return;
    hx_value *positions =
        hx_add(b, hx_unsqueeze(b, hx_flatten(b, starts), 1), hx_iota(b, HX_I64, hx_dim(update, axis)));
    if (hx_arg_choice(call, "mode", "linear circular"))
        positions = hx_floor_remainder(b, positions, hx_int_scalar(b, HX_I64, hx_dim(cache, axis)));
    hx_yield(call, hx_write_cache(call, cache, update, axis, positions));
}

/* Unlike PyTorch's, it gives a row of the "off" value for an index out of range. */
static void one_hot(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *values = hx_arg_tensor(call, "values"), *given = hx_arg_tensor(call, "indices");
    double depth = hx_arg_real(call, "depth", 0);
    int axis = hx_arg_axis(call, "axis", given->shape.rank + 1, -1);
    HX_REFUSE_IF(call, hx_bounded_axes(values), "the length of its values depends on the data");
    if (!hx_expect(call, depth >= 1 && depth <= (double)HX_MAX_ELEMENTS, "its depth is out of range")) return;
    hx_tensor *spread = hx_add_unit_axes(call, given, 1 << axis);
    hx_value *indices = hx_cast(b, hx_tensor_read(b, spread), HX_I64);
    hx_value *classes = hx_laid_along(b, hx_iota(b, HX_I64, (int64_t)depth), axis, hx_rank(indices));
    indices = hx_where(b, hx_is_below(b, indices, 0), hx_plus(b, indices, (double)(int64_t)depth), indices);
    hx_value *y = hx_where(b, hx_equal(b, indices, classes), hx_tensor_read(b, hx_take_item(call, values, 0, 1)),
                           hx_tensor_read(b, hx_take_item(call, values, 0, 0)));
    hx_yield_tensor(call, hx_tensor_like(b, spread, y, values->dtype));
}

static void reverse_sequence(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input");
    int time = hx_arg_axis(call, "time_axis", 2, 0), batch = hx_arg_axis(call, "batch_axis", 2, 1);
    if (!hx_needs_rank(call, x, 2, HX_MAX_RANK) || !hx_expect(call, time != batch, "its two axes are the same")) return;
    hx_value *lengths = hx_laid_along(b, hx_arg_as(call, "sequence_lens", HX_I64), batch, hx_rank(x));
    hx_value *steps = hx_positions(b, x, time, HX_I64);
    hx_value *sources = hx_where(b, hx_less(b, steps, lengths), hx_sub(b, hx_plus(b, lengths, -1), steps), steps);
    hx_yield(call, hx_gather_elements(b, x, hx_expand(b, sources, x->type.shape), time));
}

const hx_onnx_op hx_onnx_indexing_ops[] = {
    {"Gather", "data indices", gather, .takes_bounded = true},
    {"GatherElements", "data indices", gather_elements, .takes_bounded = true},
    {"GatherND com.microsoft.GatherND", "data indices", gather_nd, .takes_bounded = true},
    {"ScatterElements Scatter", "data indices updates", scatter_elements, .takes_bounded = true},
    {"ScatterND", "data indices updates", scatter_nd, .takes_bounded = true},
    {"TensorScatter", "past_cache update write_indices", tensor_scatter},
    {"OneHot", "indices depth values", one_hot, .takes_bounded = true},
    {"ReverseSequence", "input sequence_lens", reverse_sequence},
    {0},
};
