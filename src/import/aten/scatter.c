/* Ops that write or accumulate by indices, except x[indices] = values, which is in indexing.c. */
#include <string.h>

#include "import/aten/families.h"

typedef struct scattering {
    hx_op op; /* SCATTER or SCATTER_ELEMENTS */
    int axis;
    hx_value *indices, *updates;
    enum hx_combine combine;
    bool averages;
    bool ignores_old; /* include_self=False: an element that is written loses its old value */
} scattering;

static void read_reduction(hx_call *call, scattering *s) {
    static const struct {
        const char *name;
        enum hx_combine combine;
    } known[] = {{"add", HX_COMBINE_ADD},      {"sum", HX_COMBINE_ADD},  {"mean", HX_COMBINE_ADD},
                 {"multiply", HX_COMBINE_MUL}, {"prod", HX_COMBINE_MUL}, {"amin", HX_COMBINE_MIN},
                 {"amax", HX_COMBINE_MAX}};
    const char *name = hx_arg_text(call, "reduce", NULL);
    s->combine = call->variant;
    s->ignores_old = !hx_arg_bool(call, "include_self", true);
    if (!name) return;
    s->averages = !strcmp(name, "mean");
    for (size_t i = 0; i < HX_COUNT(known); i++) {
        if (strcmp(name, known[i].name) != 0) continue;
        s->combine = known[i].combine;
        return;
    }
    hx_refuse(call, "reduce='%s' is not supported", name);
}

static hx_value *write_values(hx_builder *b, const scattering *s, hx_value *x, hx_value *updates,
                              enum hx_combine combine) {
    return hx_scatter_by(b, s->op, x, s->indices, updates, s->axis, combine);
}

/* Makes the elements that will be written such that their old values do not affect the result. */
static hx_value *forget_old(hx_builder *b, const scattering *s, hx_value *x) {
    /* For a minimum or maximum, any one of the updates serves. */
    if (s->combine != HX_COMBINE_ADD && s->combine != HX_COMBINE_MUL)
        return write_values(b, s, x, s->updates, HX_COMBINE_SET);
    double neutral = s->combine == HX_COMBINE_MUL;
    return write_values(b, s, x, hx_full(b, x->type.dtype, s->updates->type.shape, neutral), HX_COMBINE_SET);
}

/* How many values each element of x is the sum of. All the elements of a slice that SCATTER writes share a count. */
static hx_value *count_terms(hx_builder *b, const scattering *s, const hx_value *x) {
    hx_shape counted = x->type.shape, written = s->updates->type.shape;
    for (int axis = 0; s->op == HX_OP_SCATTER && axis < counted.rank; axis++)
        if (axis != s->axis) counted.dims[axis] = written.dims[axis] = 1;
    return write_values(b, s, hx_full(b, x->type.dtype, counted, !s->ignores_old),
                        hx_full(b, x->type.dtype, written, 1), HX_COMBINE_ADD);
}

static hx_value *scatter_reduced(hx_builder *b, const scattering *s, hx_value *x) {
    x = write_values(b, s, s->ignores_old ? forget_old(b, s, x) : x, s->updates, s->combine);
    if (!s->averages) return x;
    hx_value *counts = hx_binary_number(b, HX_OP_MAX, count_terms(b, s, x), 1);
    return hx_has_float_dtype(x) ? hx_div(b, x, counts) : hx_floor_divide(b, x, counts);
}

/* Graph networks expand a vector of indices over the features. Such indices write whole slices, which is cheaper. */
static hx_value *scatter_elements(hx_builder *b, scattering s, hx_value *x) {
    hx_value *vector = hx_varying_only_along(b, s.indices, s.axis);
    if (vector && hx_count(vector) < hx_count(s.indices)) {
        s.op = HX_OP_SCATTER;
        s.indices = vector;
    }
    return scatter_reduced(b, &s, x);
}

/* Scatters when the indices are shorter than x on other axes. For each axis from `next` on, this slices off the part of
 * x that the indices do not cover, and joins it on again afterwards. */
static hx_value *scatter_into_corner(hx_builder *b, const scattering *s, hx_value *x, int next) {
    if (next >= hx_rank(x)) return scatter_elements(b, *s, x);
    int64_t used = hx_dim(s->indices, next), length = hx_dim(x, next);
    if (next == s->axis || used == length) return scatter_into_corner(b, s, x, next + 1);
    hx_value *parts[] = {scatter_into_corner(b, s, hx_slice(b, x, next, 0, used, 1), next + 1),
                         hx_slice(b, x, next, used, length - used, 1)};
    return hx_concat(b, parts, 2, next);
}

static void lower_scatter(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *given = hx_arg(call, "self"), *x = hx_with_an_axis(b, given);
    bool is_number = hx_has_arg(call, "value");
    scattering s = {HX_OP_SCATTER_ELEMENTS, hx_arg_axis(call, "dim", hx_rank(x), 0),
                    hx_with_an_axis(b, hx_arg(call, "index")),
                    hx_with_an_axis(b, hx_arg_as(call, is_number ? "value" : "src", x->type.dtype))};
    read_reduction(call, &s);
    if (hx_count(s.indices) == 0) {
        hx_yield(call, given);
        return;
    }
    if (!hx_needs_rank(call, s.indices, hx_rank(x), hx_rank(x))) return;
    if (is_number) s.updates = hx_expand(b, s.updates, s.indices->type.shape);
    for (int axis = 0; axis < hx_rank(x); axis++)
        s.updates = hx_slice(b, s.updates, axis, 0, hx_dim(s.indices, axis), 1);
    hx_yield(call, hx_reshape(b, scatter_into_corner(b, &s, x, 0), given->type.shape));
}

/* index_copy, index_add and index_reduce write whole slices. */
static void lower_index_write(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *given = hx_arg(call, "self"), *x = hx_with_an_axis(b, given);
    scattering s = {HX_OP_SCATTER, hx_arg_axis(call, "dim", hx_rank(x), 0), hx_flatten(b, hx_arg(call, "index")),
                    hx_with_an_axis(b, hx_scaled_by_arg(call, hx_arg(call, "source"), "alpha"))};
    read_reduction(call, &s);
    hx_yield(call, hx_reshape(b, scatter_reduced(b, &s, x), given->type.shape));
}

static hx_value *scatter_wrapping(hx_builder *b, hx_value *x, hx_value *indices, hx_value *updates, bool adds) {
    hx_attr attr = {.index = {.wraps = true}};
    if (adds) attr.index.combine = x->type.dtype == HX_BOOL ? HX_COMBINE_MAX : HX_COMBINE_ADD;
    return hx_emit(b, HX_OP_SCATTER, (hx_value *[]){x, hx_flatten(b, indices), hx_flatten(b, updates)}, 3, &attr);
}

/* Builds a mask of the indexed positions and selects by it. If the indices are constant, the mask folds. */
static void lower_index_fill(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *given = hx_arg(call, "self"), *x = hx_with_an_axis(b, given), *indices = hx_arg(call, "index");
    int axis = hx_arg_axis(call, "dim", hx_rank(x), 0);
    hx_value *marks = scatter_wrapping(b, hx_full(b, HX_BOOL, HX_SHAPE(hx_dim(x, axis)), false), indices,
                                       hx_full(b, HX_BOOL, indices->type.shape, true), false);
    x = hx_where(b, hx_laid_along(b, marks, axis, hx_rank(x)), hx_arg_as(call, "value", x->type.dtype), x);
    hx_yield(call, hx_reshape(b, x, given->type.shape));
}

static void lower_put(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self"), *indices = hx_arg(call, "index"), *source = hx_arg(call, "source");
    hx_value *result = scatter_wrapping(b, hx_flatten(b, x), indices, source, hx_arg_bool(call, "accumulate", false));
    hx_yield(call, hx_reshape(b, result, x->type.shape));
}

static void lower_max_unpool(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    hx_shape size = hx_arg_shape(call, "output_size"), shape = x->type.shape;
    /* PyTorch has already used these to compute `output_size`. */
    hx_arg_irrelevant(call, "stride padding");
    if (!hx_needs_rank(call, x, size.rank, HX_MAX_RANK)) return;
    int leading = shape.rank - size.rank;
    hx_shape planes = HX_SHAPE(hx_shape_span(&shape, 0, leading), hx_shape_span(&shape, leading, shape.rank));
    for (int i = 0; i < size.rank; i++) shape.dims[leading + i] = size.dims[i];
    hx_value *zeros = hx_full(b, x->type.dtype, shape, 0);
    if (!hx_ok(call)) return;
    zeros = hx_reshape(b, zeros, HX_SHAPE(planes.dims[0], hx_shape_count(&size)));
    hx_value *indices = hx_reshape(b, hx_arg(call, "indices"), planes);
    x = hx_scatter_by(b, HX_OP_SCATTER_ELEMENTS, zeros, indices, hx_reshape(b, x, planes), 1, HX_COMBINE_SET);
    hx_yield(call, hx_reshape(b, x, shape));
}

/* The bag that each of `count` indices belongs to, found by counting the bags that start at or before it. */
static hx_value *bag_numbers(hx_builder *b, hx_value *offsets, int64_t count) {
    hx_value *starts = hx_slice(b, offsets, 0, 1, hx_count(offsets) - 1, 1);
    hx_value *started = hx_scatter_by(b, HX_OP_SCATTER, hx_full(b, HX_I32, HX_SHAPE(count + 1), 0), starts,
                                      hx_full(b, HX_I32, starts->type.shape, 1), 0, HX_COMBINE_ADD);
    return hx_slice(b, hx_along(b, HX_OP_CUMSUM, started, 0), 0, 0, count, 1);
}

static void lower_embedding_bag(hx_call *call) {
    enum { SUM, MEAN, MAX };
    hx_builder *b = call->b;
    hx_value *weight = hx_arg(call, "weight"), *indices = hx_flatten(b, hx_arg(call, "indices"));
    hx_value *offsets = hx_arg(call, "offsets"), *scales = hx_arg_optional(call, "per_sample_weights");
    int64_t mode = hx_arg_int(call, "mode", SUM),
            bag_count = hx_count(offsets) - hx_arg_bool(call, "include_last_offset", false);
    if (hx_arg_bool(call, "scale_grad_by_freq", false) && hx_will_differentiate(call) && !hx_is_constant(weight))
        hx_refuse(call, "scale_grad_by_freq cannot be trained with");
    hx_arg_irrelevant(call, "sparse");
    if (mode < SUM || mode > MAX) hx_refuse(call, "its mode is not supported");
    if (!hx_needs_rank(call, weight, 2, 2)) return;

    scattering s = {HX_OP_SCATTER,
                    0,
                    bag_numbers(b, offsets, hx_count(indices)),
                    hx_gather(b, weight, indices, 0),
                    mode == MAX ? HX_COMBINE_MAX : HX_COMBINE_ADD,
                    .averages = mode == MEAN,
                    .ignores_old = mode != SUM};
    if (scales) s.updates = hx_mul(b, s.updates, hx_unsqueeze(b, hx_flatten(b, scales), 1));
    int64_t padding = hx_arg_int(call, "padding_idx", -1);
    bool wraps = call->variant && hx_has_arg(call, "padding_idx");
    if (padding < 0 && wraps) padding += hx_dim(weight, 0);
    /* Entries after the last offset are now in a spare bag, which is dropped. That suits only the sums of PyTorch's
     * fast CPU kernel. Its other kernel puts them in the last bag, and with either kernel a mean counts them there. */
    bool is_fast =
        mode != MAX && padding < 0 && b->real == HX_F32 && hx_arg_tensor(call, "weight")->layout.strides[1] == 1;
    if (bag_count > 0 && bag_count < hx_count(offsets) && !(is_fast && mode == SUM)) {
        if (is_fast)
            s.updates = hx_replace(b, s.updates, hx_unsqueeze(b, hx_is(b, s.indices, (double)bag_count), 1), 0);
        s.indices = hx_binary_number(b, HX_OP_MIN, s.indices, (double)bag_count - 1);
    }
    if (padding >= 0) s.indices = hx_replace(b, s.indices, hx_is(b, indices, (double)padding), (double)bag_count);
    hx_value *bags = scatter_reduced(b, &s, hx_full(b, b->real, HX_SHAPE(bag_count + 1, hx_dim(weight, 1)), 0));
    hx_yield(call, hx_slice(b, bags, 0, 0, bag_count, 1));
}

/* torch.histc. Mixture-of-experts models use it to count the tokens sent to each expert. */
static void lower_histc(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_flatten(b, hx_real_self(call));
    double bins = (double)hx_arg_int(call, "bins", 100), first = hx_arg_real(call, "min", 0),
           last = hx_arg_real(call, "max", 0);
    hx_value *low = hx_real(b, first), *high = hx_real(b, last);
    if (first == last && hx_count(x) > 0) {
        low = hx_along(b, HX_OP_AMIN, x, 0);
        high = hx_along(b, HX_OP_AMAX, x, 0);
    }
    hx_value *widening = hx_cast(b, hx_equal(b, low, high), b->real);
    low = hx_sub(b, low, widening);
    high = hx_add(b, high, widening);
    hx_value *inside = hx_min(b, hx_at_most(b, low, x), hx_at_most(b, x, high));
    hx_value *places = hx_div(b, hx_times(b, hx_sub(b, x, low), bins), hx_sub(b, high, low));
    places = hx_cast(b, hx_where(b, inside, hx_clamp(b, places, 0, (float)bins - 1), hx_real(b, 0)), HX_I32);
    hx_value *empty = hx_full(b, b->real, HX_SHAPE(hx_arg_int(call, "bins", 100)), 0);
    hx_yield(call, hx_scatter_by(b, HX_OP_SCATTER, empty, places, hx_cast(b, inside, b->real), 0, HX_COMBINE_ADD));
}

const hx_rule hx_scatter_rules[] = {
    {"scatter", lower_scatter, HX_COMBINE_SET},
    {"scatter_add", lower_scatter, HX_COMBINE_ADD},
    {"scatter_reduce", lower_scatter},
    {"index_copy", lower_index_write, HX_COMBINE_SET},
    {"index_add", lower_index_write, HX_COMBINE_ADD},
    {"index_reduce", lower_index_write},
    {"index_fill", lower_index_fill},
    {"put", lower_put},
    {"max_unpool2d max_unpool3d", lower_max_unpool},
    {"embedding_bag", lower_embedding_bag, true},
    {"_embedding_bag _embedding_bag_forward_only", lower_embedding_bag},
    {"histc", lower_histc},
    {0},
};
