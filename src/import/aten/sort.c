/* Sorting, order statistics and searching. All of them sort with TOPK, which is stable and treats NaN as the
 * largest. */
#include <math.h>
#include <string.h>

#include "import/aten/families.h"
#include "import/aten/search.h"

typedef struct ranking {
    hx_value *values, *indices;
} ranking;

static ranking top(hx_builder *b, hx_value *x, int axis, int64_t count, bool smallest) {
    hx_attr attr = {.select = {.axis = axis, .smallest = smallest, .k = count}};
    hx_value *out[HX_MAX_RESULTS];
    if (!hx_emit_node(b, &(hx_node_spec){HX_OP_TOPK, &x, 1, &attr}, out)) return (ranking){&b->poison, &b->poison};
    return (ranking){out[0], out[1]};
}

/* An operand and the axis to sort along. Each 1-D slice along that axis is a "lane". A scalar is one lane of length
 * 1. */
typedef struct lanes {
    hx_value *x;
    int axis;
    int64_t length;
    bool was_scalar;
} lanes;

static lanes read_lanes(hx_call *call, int64_t default_axis) {
    hx_value *given = hx_arg(call, "self"), *x = hx_with_an_axis(call->b, given);
    int axis = hx_arg_axis(call, "dim", hx_rank(x), default_axis);
    return (lanes){x, axis, hx_dim(x, axis), hx_rank(given) == 0};
}

static lanes all_elements(hx_call *call) {
    hx_value *x = hx_arg(call, "self");
    return (lanes){hx_flatten(call->b, x), 0, hx_count(x), true};
}

static ranking ascending(hx_builder *b, const lanes *in) { return top(b, in->x, in->axis, in->length, true); }

static void yield_lanes(hx_call *call, const lanes *in, hx_value *result) {
    hx_yield(call, in->was_scalar ? hx_reshape(call->b, result, HX_SCALAR_SHAPE) : result);
}

/* Yields one value of each lane, and its index if the op has two results. */
static void yield_chosen(hx_call *call, const lanes *in, ranking chosen) {
    bool keeps_axis = hx_arg_bool(call, "keepdim", false) && !in->was_scalar;
    int dropped = keeps_axis ? 0 : 1 << in->axis;
    hx_yield(call, hx_drop_axes(call->b, chosen.values, dropped));
    if (hx_result_count(call) > 1) hx_yield(call, hx_drop_axes(call->b, chosen.indices, dropped));
}

static ranking at_place(hx_builder *b, ranking sorted, int axis, int64_t place) {
    return (ranking){hx_slice(b, sorted.values, axis, place, 1, 1), hx_slice(b, sorted.indices, axis, place, 1, 1)};
}

static ranking at_places(hx_builder *b, ranking sorted, int axis, hx_value *places) {
    return (ranking){hx_gather_elements(b, sorted.values, places, axis),
                     hx_gather_elements(b, sorted.indices, places, axis)};
}

enum sort_results { VALUES = 1, INDICES = 2 };

static void lower_sort(hx_call *call) {
    lanes in = read_lanes(call, call->variant == VALUES ? 0 : -1); /* msort sorts the first axis */
    hx_arg_irrelevant(call, "stable");
    ranking sorted = top(call->b, in.x, in.axis, in.length, !hx_arg_bool(call, "descending", false));
    if (call->variant & VALUES) yield_lanes(call, &in, sorted.values);
    if (call->variant & INDICES) yield_lanes(call, &in, sorted.indices);
}

static void lower_topk(hx_call *call) {
    lanes in = read_lanes(call, -1);
    hx_arg_irrelevant(call, "sorted"); /* sorted output is valid either way */
    int64_t count = hx_arg_int(call, "k", 1);
    ranking best = top(call->b, in.x, in.axis, in.was_scalar ? 1 : count, !hx_arg_bool(call, "largest", true));
    yield_lanes(call, &in, best.values);
    yield_lanes(call, &in, best.indices);
}

static void lower_kthvalue(hx_call *call) {
    lanes in = read_lanes(call, -1);
    int64_t k = hx_arg_int(call, "k", 1);
    ranking smallest = top(call->b, in.x, in.axis, k, true);
    if (hx_ok(call)) yield_chosen(call, &in, at_place(call->b, smallest, in.axis, k - 1));
}

static hx_value *count_numbers(hx_builder *b, const lanes *in, hx_dtype dtype) {
    return hx_count_true(b, hx_equal(b, in->x, in->x), 1 << in->axis, dtype);
}

/* The median, taking the lower of two middle values. Any NaN makes it NaN, unless the variant (nanmedian) skips NaN. */
static void lower_median(hx_call *call) {
    hx_builder *b = call->b;
    lanes in = hx_has_arg(call, "dim") ? read_lanes(call, 0) : all_elements(call);
    ranking sorted = ascending(b, &in);
    int64_t middle = (in.length - 1) / 2;
    if (!hx_has_float_dtype(in.x)) {
        yield_chosen(call, &in, at_place(b, sorted, in.axis, middle));
        return;
    }
    hx_value *count = count_numbers(b, &in, HX_I32);
    hx_value *places = call->variant ? hx_over(b, hx_plus(b, count, -1), 2)
                                     : hx_replace(b, count, hx_is(b, count, (double)in.length), (double)middle);
    ranking median = at_places(b, sorted, in.axis, places);
    if (hx_will_differentiate(call) && !hx_has_arg(call, "dim")) {
        /* PyTorch shares the gradient of a whole-tensor median among equal elements. Passing it through AMAX does
         * that. */
        hx_value *equals = hx_where(b, hx_equal(b, in.x, median.values), in.x, hx_real(b, -INFINITY));
        median.values = hx_where(b, hx_is_nan(b, median.values), median.values, hx_along(b, HX_OP_AMAX, equals, 0));
    }
    yield_chosen(call, &in, median);
}

/* The mode: sorts each lane, and takes the last element of the first longest run of equal values. */
static void lower_mode(hx_call *call) {
    hx_builder *b = call->b;
    lanes in = read_lanes(call, -1);
    ranking sorted = ascending(b, &in);
    hx_value *continues = hx_equal(b, hx_slice(b, sorted.values, in.axis, 0, in.length - 1, 1),
                                   hx_slice(b, sorted.values, in.axis, 1, in.length - 1, 1));
    hx_value *places = hx_positions(b, in.x, in.axis, HX_I32);
    hx_value *run_starts =
        hx_scan(b, hx_replace(b, places, hx_pad(b, continues, in.axis, 1, 0, false), 0), in.axis, hx_max);
    hx_value *ends = hx_arg_extreme(b, hx_sub(b, places, run_starts), in.axis, false);
    yield_chosen(call, &in, at_places(b, sorted, in.axis, ends));
}

static hx_value *value_at(hx_builder *b, hx_value *sorted, hx_value *places) {
    return hx_gather_elements(b, sorted, hx_cast(b, places, HX_I32), hx_rank(sorted) - 1);
}

/* Reads the last axis at fractional positions, using the op's `interpolation` method. */
static hx_value *interpolate_sorted(hx_call *call, hx_value *sorted, hx_value *places) {
    hx_builder *b = call->b;
    const char *method = hx_arg_text(call, "interpolation", "linear");
    hx_value *below = hx_unary(b, HX_OP_FLOOR, places);
    hx_value *low = value_at(b, sorted, below), *high = value_at(b, sorted, hx_ceil(b, places));
    if (!strcmp(method, "lower")) return low;
    if (!strcmp(method, "higher")) return high;
    if (!strcmp(method, "nearest")) return value_at(b, sorted, hx_unary(b, HX_OP_ROUND, places));
    if (!strcmp(method, "midpoint")) return hx_add(b, low, hx_times(b, hx_sub(b, high, low), 0.5));
    if (!strcmp(method, "linear")) return hx_add(b, low, hx_mul(b, hx_sub(b, high, low), hx_sub(b, places, below)));
    return hx_refuse(call, "interpolation='%s' is not supported", method);
}

static void lower_quantile(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self"), *fractions = hx_arg_as(call, "q", b->real);
    bool along_axis = hx_has_arg(call, "dim");
    lanes in = along_axis ? read_lanes(call, 0) : all_elements(call);
    hx_value *sorted = hx_move_axis(b, ascending(b, &in).values, in.axis, -1);
    hx_value *count = hx_move_axis(b, count_numbers(b, &in, b->real), in.axis, -1);
    hx_value *places = hx_mul(b, hx_flatten(b, fractions), hx_clamp(b, hx_plus(b, count, -1), 0, (float)in.length));
    if (!call->variant) /* unless NaN is skipped, a lane with a NaN reads its last element, where NaN sorts */
        places = hx_replace(b, places, hx_is_below(b, count, (double)in.length), (double)in.length - 1);
    hx_value *result = hx_move_axis(b, interpolate_sorted(call, sorted, places), -1, 0);

    hx_shape shape = fractions->type.shape;
    bool keeps_axes = hx_arg_bool(call, "keepdim", false);
    if (!hx_needs_rank(call, fractions, 0, hx_rank(x) < HX_MAX_RANK)) return;
    for (int axis = 0; axis < hx_rank(x); axis++) {
        bool is_reduced = !along_axis || axis == in.axis;
        if (!is_reduced || keeps_axes) shape.dims[shape.rank++] = is_reduced ? 1 : hx_dim(x, axis);
    }
    hx_yield(call, hx_reshape(b, result, shape));
}

static void lower_searchsorted(hx_call *call) {
    hx_builder *b = call->b;
    const char *sequence = hx_has_arg(call, "boundaries") ? "boundaries" : "sorted_sequence";
    hx_dtype dtype = HX_PROMOTED(call, sequence, "self");
    hx_value *boundaries = hx_arg_rounded(call, sequence, dtype), *x = hx_arg_rounded(call, "self", dtype);
    hx_value *order = hx_arg_optional(call, "sorter");
    bool right = hx_arg_bool(call, "right", false);
    if (!strcmp(hx_arg_text(call, "side", "left"), "right")) right = true;
    hx_arg_irrelevant(call, "out_int32"); /* the result's declared dtype already reflects it */
    if (order) boundaries = hx_gather_elements(b, boundaries, order, hx_rank(boundaries) - 1);
    if (!hx_needs_rank(call, boundaries, 1, HX_MAX_RANK)) return;
    int64_t length = hx_dim(boundaries, -1), rows = hx_shape_span(&boundaries->type.shape, 0, hx_rank(boundaries) - 1);
    hx_value *sought = hx_reshape(b, x, HX_SHAPE(rows, rows ? hx_count(x) / rows : 0));
    hx_value *places = hx_search_rows(b, hx_reshape(b, boundaries, HX_SHAPE(rows, length)), sought, length, right);
    hx_yield(call, hx_reshape(b, places, x->type.shape));
}

const hx_rule hx_sort_rules[] = {
    {"sort", lower_sort, VALUES | INDICES},
    {"argsort", lower_sort, INDICES},
    {"msort", lower_sort, VALUES},
    {"topk", lower_topk},
    {"kthvalue", lower_kthvalue},
    {"median", lower_median},
    {"nanmedian", lower_median, true},
    {"mode", lower_mode},
    {"quantile", lower_quantile},
    {"nanquantile", lower_quantile, true},
    {"searchsorted bucketize", lower_searchsorted},
    {0},
};
