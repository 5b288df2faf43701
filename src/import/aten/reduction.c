/* Sums, extremes and moments over axes. */
#include <math.h>
#include <string.h>

#include "import/aten/families.h"

/* Reads `self` in the dtype to accumulate in, which is the result's dtype. */
static hx_value *accumulated_self(hx_call *call) {
    return hx_arg_as(call, "self", hx_arg_dtype(call, "dtype", hx_result_dtype(call, 0)));
}

static int reduced_axes(hx_call *call, const hx_value *x) { return hx_arg_axes(call, "dim", hx_rank(x)); }

static hx_value *accumulate(hx_builder *b, hx_op op, hx_value *x, int axes) {
    if (x->type.dtype != HX_BOOL) return hx_reduce(b, op, x, axes);
    return hx_reduce_truth(b, op == HX_OP_SUM ? HX_OP_AMAX : HX_OP_AMIN, x, axes);
}

static void lower_accumulate(hx_call *call) {
    hx_value *x = accumulated_self(call);
    int axes = reduced_axes(call, x);
    hx_yield_reduced(call, accumulate(call->b, call->variant, x, axes), axes);
}

/* nansum and nanmean. */
static void lower_accumulate_numbers(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self"), *is_number = hx_equal(b, x, x);
    int axes = reduced_axes(call, x);
    if (hx_has_float_dtype(x)) x = hx_where(b, is_number, x, hx_real(b, 0));
    hx_value *sum =
        accumulate(b, HX_OP_SUM, hx_cast(b, x, hx_arg_dtype(call, "dtype", hx_result_dtype(call, 0))), axes);
    if (call->variant == HX_OP_MEAN) sum = hx_div(b, sum, hx_count_true(b, is_number, axes, b->real));
    hx_yield_reduced(call, sum, axes);
}

static void lower_sum_to_size(hx_call *call) {
    hx_value *x = accumulated_self(call);
    hx_shape size = hx_arg_shape(call, "size");
    int leading = hx_rank(x) - size.rank, axes = 0;
    for (int axis = 0; axis < hx_rank(x); axis++)
        if (axis < leading || size.dims[axis - leading] == 1) axes |= 1 << axis;
    hx_yield(call, hx_reshape(call->b, accumulate(call->b, HX_OP_SUM, x, axes), size));
}

static void lower_count_nonzero(hx_call *call) {
    hx_value *x = hx_arg_as(call, "self", HX_BOOL);
    int axes = reduced_axes(call, x);
    hx_yield_reduced(call, hx_count_true(call->b, x, axes, HX_I64), axes);
}

static void lower_truth(hx_call *call) {
    hx_value *x = hx_arg_as(call, "self", HX_BOOL);
    /* For `any` and `all`, an empty `dim` list means no axes. For other reductions it means all axes. */
    bool no_axes = hx_has_arg(call, "dim") && hx_arg_ints(call, "dim").count == 0;
    int axes = no_axes ? 0 : reduced_axes(call, x);
    hx_yield_reduced(call, hx_reduce_truth(call->b, call->variant, x, axes), axes);
}

static void yield_extreme(hx_call *call, hx_op op) {
    hx_value *x = hx_arg(call, "self");
    int axes = reduced_axes(call, x);
    hx_yield_reduced(call, hx_reduce(call->b, op, x, axes), axes);
}

static void yield_index_of_extreme(hx_call *call, hx_op op) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    if (hx_has_arg(call, "dim")) {
        int axis = hx_arg_axis(call, "dim", hx_rank(x), 0);
        hx_yield_reduced(call, hx_arg_extreme(b, x, axis, op == HX_OP_AMIN), 1 << axis);
        return;
    }
    hx_value *index = hx_reshape(b, hx_arg_extreme(b, hx_flatten(b, x), 0, op == HX_OP_AMIN), HX_SCALAR_SHAPE);
    hx_yield_reduced(call, hx_raise_rank(b, index, hx_rank(x)), hx_all_axes(x));
}

static void lower_extreme(hx_call *call) { yield_extreme(call, call->variant); }
static void lower_index_of_extreme(hx_call *call) { yield_index_of_extreme(call, call->variant); }

static void lower_extreme_with_index(hx_call *call) {
    hx_value *x = hx_arg(call, "self");
    int axis = hx_arg_axis(call, "dim", hx_rank(x), 0);
    hx_yield_reduced(call, hx_first_extreme(call, call->variant, x, axis), 1 << axis);
    yield_index_of_extreme(call, call->variant);
}

static void lower_aminmax(hx_call *call) {
    yield_extreme(call, HX_OP_AMIN);
    yield_extreme(call, HX_OP_AMAX);
}

enum spread { ROOTED = 1, WITH_MEAN = 2 };

/* True for the variance in a hand-written layer norm: biased, over the last axis, and followed by `+ epsilon`. A later
 * pass fuses that pattern into one LAYER_NORM, which it could not recognise if the operand were scaled. */
static bool is_layer_norm_variance(const hx_call *call, const hx_value *x, int axes, double correction) {
    const hx_exported_node *user = hx_first_user(call);
    return !(call->variant & ROOTED) && axes == hx_last_axis(x) && correction == 0 && user && user->inputs.count == 2 &&
           strcmp(user->source->op, "aten.add.Tensor") == 0 && user->inputs.items[1].kind == HX_ARGUMENT_REAL;
}

/* PyTorch accumulates a variance in float64, so its squares neither overflow nor underflow. To match that in float32,
 * very large or very small rows are divided by a power of two, which is exact. Returns that divisor, which is 1 for
 * ordinary rows, or NULL if no scaling is wanted. */
static hx_value *variance_scale(hx_call *call, hx_value *x, int axes, double correction) {
    hx_builder *b = call->b;
    if (call->state->importer->settings.reduced_precision || b->real != HX_F32 || hx_count(x) == 0) return NULL;
    if (is_layer_norm_variance(call, x, axes, correction)) return NULL;
    /* The gradient of `var` would be multiplied by the square of the scale, and overflow. */
    if (hx_will_differentiate(call) && !(call->variant & ROOTED)) return NULL;
    hx_value *largest = hx_reduce(b, HX_OP_AMAX, hx_abs(b, x), axes);
    hx_value *scale = hx_where(b, hx_is_below(b, largest, 0x1p-32), hx_real(b, 0x1p-80), hx_real(b, 1));
    return hx_replace(b, scale, hx_is_above(b, largest, 0x1p48), 0x1p80);
}

static hx_value *times_scale(hx_builder *b, hx_value *x, hx_value *scale) { return scale ? hx_mul(b, x, scale) : x; }

/* Subtracts the mean before squaring, and averages instead of summing, so that float16 stays in range. */
static void lower_variance(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    int axes = reduced_axes(call, x);
    double correction = hx_arg_real(call, "correction", hx_arg_bool(call, "unbiased", true));
    double count = (double)hx_reduced_count(x, axes);
    hx_value *scale = variance_scale(call, x, axes, correction);
    if (scale) x = hx_mul(b, x, hx_reciprocal(b, scale));
    hx_value *mean = hx_reduce(b, HX_OP_MEAN, x, axes);
    hx_value *variance = hx_reduce(b, HX_OP_MEAN, hx_square(b, hx_sub(b, x, mean)), axes);
    variance = hx_times(b, variance, count / fmax(0, count - correction));
    hx_value *spread = call->variant & ROOTED ? hx_root(call, variance, 2) : times_scale(b, variance, scale);
    hx_yield_reduced(call, times_scale(b, spread, scale), axes);
    if (call->variant & WITH_MEAN) hx_yield_reduced(call, times_scale(b, mean, scale), axes);
}

static void lower_logsumexp(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *shift = hx_real(b, 0);
    int axes = reduced_axes(call, x);
    if (hx_count(x) > 0) {
        hx_value *largest = hx_reduce(b, HX_OP_AMAX, x, axes);
        shift = hx_where(b, hx_is_finite(b, largest), largest, shift);
    }
    hx_value *sum = hx_reduce(b, HX_OP_SUM, hx_exp(b, hx_sub(b, x, shift)), axes);
    hx_yield_reduced(call, hx_add(b, hx_ln(b, sum), shift), axes);
}

const hx_rule hx_reduction_rules[] = {
    {"sum", lower_accumulate, HX_OP_SUM},
    {"mean", lower_accumulate, HX_OP_MEAN},
    {"prod", lower_accumulate, HX_OP_PROD},
    {"nansum", lower_accumulate_numbers, HX_OP_SUM},
    {"nanmean", lower_accumulate_numbers, HX_OP_MEAN},
    {"sum_to_size", lower_sum_to_size},
    {"count_nonzero", lower_count_nonzero},
    {"any _is_any_true", lower_truth, HX_OP_AMAX},
    {"all _is_all_true", lower_truth, HX_OP_AMIN},
    {"amax max.default", lower_extreme, HX_OP_AMAX},
    {"amin min.default", lower_extreme, HX_OP_AMIN},
    {"max.dim", lower_extreme_with_index, HX_OP_AMAX},
    {"min.dim", lower_extreme_with_index, HX_OP_AMIN},
    {"argmax", lower_index_of_extreme, HX_OP_AMAX},
    {"argmin", lower_index_of_extreme, HX_OP_AMIN},
    {"aminmax", lower_aminmax},
    {"var", lower_variance},
    {"std", lower_variance, ROOTED},
    {"var_mean", lower_variance, WITH_MEAN},
    {"std_mean", lower_variance, ROOTED | WITH_MEAN},
    {"logsumexp special_logsumexp", lower_logsumexp},
    {0},
};
