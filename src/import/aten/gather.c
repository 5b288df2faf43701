/* Ops that read by indices, except x[indices] and embedding, which are in indexing.c. */
#include "import/aten/families.h"

static void lower_index_select(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self"), *indices = hx_flatten(b, hx_arg(call, "index"));
    hx_value *result = hx_gather(b, hx_with_an_axis(b, x), indices, hx_arg_axis(call, "dim", hx_rank(x), 0));
    hx_yield(call, hx_rank(x) ? result : hx_reshape(b, result, HX_SCALAR_SHAPE));
}

static void lower_gather(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_with_an_axis(b, hx_arg(call, "self")), *given = hx_arg(call, "index");
    hx_value *indices = hx_with_an_axis(b, given);
    int axis = hx_arg_axis(call, "dim", hx_rank(x), 0);
    hx_arg_irrelevant(call, "sparse_grad");
    if (hx_count(indices) == 0) {
        hx_yield(call, hx_full(b, x->type.dtype, given->type.shape, 0));
        return;
    }
    if (!hx_needs_rank(call, indices, hx_rank(x), hx_rank(x))) return;
    for (int other = 0; other < hx_rank(indices); other++)
        if (other != axis) x = hx_slice(b, x, other, 0, hx_dim(indices, other), 1);
    hx_value *vector = hx_varying_only_along(b, indices, axis);
    hx_value *result = vector ? hx_gather(b, x, vector, axis) : hx_gather_elements(b, x, indices, axis);
    hx_yield(call, hx_reshape(b, result, given->type.shape));
}

static void lower_take(hx_call *call) {
    hx_value *x = hx_flatten(call->b, hx_arg(call, "self"));
    hx_yield(call, hx_gather_wrapping(call->b, HX_OP_GATHER, x, hx_arg(call, "index"), 0));
}

static void lower_take_along_dim(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self"), *indices = hx_arg(call, "indices");
    if (!hx_has_arg(call, "dim")) {
        x = hx_flatten(b, x);
        indices = hx_flatten(b, indices);
    }
    int axis = hx_arg_axis(call, "dim", hx_rank(x), 0);
    if (!hx_needs_rank(call, indices, HX_MAX(1, hx_rank(x)), hx_rank(x))) return;
    /* x and the indices broadcast against each other on every axis but `axis`. */
    hx_shape shape = x->type.shape;
    for (int other = 0; other < shape.rank; other++)
        if (other != axis && shape.dims[other] == 1) shape.dims[other] = hx_dim(indices, other);
    x = hx_expand(b, x, shape);
    shape.dims[axis] = hx_dim(indices, axis);
    indices = hx_expand(b, indices, shape);
    hx_value *vector = hx_varying_only_along(b, indices, axis);
    hx_yield(call,
             hx_gather_wrapping(b, vector ? HX_OP_GATHER : HX_OP_GATHER_ELEMENTS, x, vector ? vector : indices, axis));
}

static void lower_one_hot(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *classes = hx_arg(call, "self");
    int64_t count = hx_arg_int(call, "num_classes", -1);
    if (count < 0) hx_refuse(call, "its shape depends on the data: give num_classes");
    /* The gather fails the run if a class is out of range. It also narrows the classes, which then compare faster. */
    hx_value *all = hx_iota(b, count <= INT32_MAX ? HX_I32 : HX_I64, count);
    hx_yield(call, hx_equal(b, hx_unsqueeze(b, hx_gather(b, all, classes, 0), -1), all));
}

/* The nth true place of the mask takes the nth element of the source. */
static void lower_masked_scatter(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self"), *mask = hx_arg_as(call, "mask", HX_BOOL);
    hx_value *source = hx_flatten(b, hx_arg(call, "source"));
    hx_shape shape = x->type.shape;
    if (hx_shape_broadcast(&x->type.shape, &mask->type.shape, &shape)) mask = hx_expand(b, mask, shape);
    if (hx_count(source) == 0) {
        hx_yield(call, hx_expand(b, x, shape));
        return;
    }
    hx_value *seen = hx_along(b, HX_OP_CUMSUM, hx_cast(b, hx_flatten(b, mask), HX_I32), 0);
    hx_value *places = hx_reshape(b, hx_binary_number(b, HX_OP_MAX, hx_plus(b, seen, -1), 0), shape);
    hx_yield(call, hx_where(b, mask, hx_gather(b, source, places, 0), x));
}

/* The coordinates of the first `size` elements that are not zero. */
static void lower_nonzero_static(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, "self", HX_BOOL), *mask = hx_flatten(b, x);
    int64_t size = hx_arg_int(call, "size", 0), strides[HX_MAX_RANK];
    hx_value *fill = hx_int_scalar(b, HX_I64, hx_arg_int(call, "fill_value", -1));
    hx_value *rows = hx_full(b, HX_I64, HX_SHAPE(size), -1);
    if (!hx_ok(call)) return;
    if (hx_count(x) == 0 || hx_rank(x) == 0) {
        hx_yield(call, hx_expand(b, fill, HX_SHAPE(size, hx_rank(x))));
        return;
    }
    /* Zero elements, and nonzero elements after the first `size`, are written to a spare row that is then dropped. */
    hx_value *slots = hx_plus(b, hx_along(b, HX_OP_CUMSUM, hx_cast(b, mask, HX_I64), 0), -1);
    slots = hx_replace(b, hx_binary_number(b, HX_OP_MIN, slots, (double)size), hx_not(b, mask), (double)size);
    rows = hx_scatter_by(b, HX_OP_SCATTER, hx_pad(b, rows, 0, 0, 1, -1), slots, hx_iota(b, HX_I64, hx_count(x)), 0,
                         HX_COMBINE_SET);
    rows = hx_unsqueeze(b, hx_slice(b, rows, 0, 0, size, 1), 1);
    hx_shape_strides(&x->type.shape, strides);
    hx_type per_axis = {HX_I64, HX_SHAPE(hx_rank(x))};
    hx_value *coordinates = hx_binary(b, HX_OP_REM, hx_div(b, rows, hx_add_constant(b, NULL, per_axis, strides, NULL)),
                                      hx_add_constant(b, NULL, per_axis, x->type.shape.dims, NULL));
    hx_yield(call, hx_where(b, hx_is_below(b, rows, 0), fill, coordinates));
}

const hx_rule hx_gather_rules[] = {
    {"index_select", lower_index_select},
    {"gather", lower_gather},
    {"take", lower_take},
    {"take_along_dim", lower_take_along_dim},
    {"one_hot", lower_one_hot},
    {"masked_scatter", lower_masked_scatter},
    {"nonzero_static", lower_nonzero_static},
    {0},
};
