/* Running totals along an axis, and their inverses: differences and numerical integrals. */
#include "import/aten/families.h"

static hx_value *scanned_self(hx_call *call, int *out_axis) {
    hx_value *x = hx_arg_as(call, "self", hx_arg_dtype(call, "dtype", hx_result_dtype(call, 0)));
    *out_axis = hx_arg_axis(call, "dim", hx_rank(x), 0);
    return x;
}

static void lower_cumsum(hx_call *call) {
    int axis;
    hx_value *x = scanned_self(call, &axis);
    hx_yield(call, hx_rank(x) ? hx_along(call->b, HX_OP_CUMSUM, x, axis) : x);
}

static void yield_scan(hx_call *call, hx_combine_fn *combine) {
    int axis;
    hx_value *x = scanned_self(call, &axis);
    hx_yield(call, hx_scan(call->b, x, axis, combine));
}

static void lower_cumprod(hx_call *call) { yield_scan(call, hx_any_product); }
static void lower_logcumsumexp(hx_call *call) { yield_scan(call, hx_log_add_exp); }

/* cummax and cummin. Each index is that of the latest element that equalled the running extreme or was NaN. */
static void lower_running_extreme(hx_call *call) {
    hx_builder *b = call->b;
    int axis;
    hx_value *x = scanned_self(call, &axis);
    hx_value *extremes = hx_scan(b, x, axis, call->variant == HX_OP_MAX ? hx_max : hx_min);
    hx_value *is_record = hx_max(b, hx_equal(b, x, extremes), hx_is_nan(b, x)), *zero = hx_scalar(b, HX_I32, 0);
    hx_value *indices =
        hx_scan(b, hx_where(b, is_record, hx_rank(x) ? hx_positions(b, x, axis, HX_I32) : zero, zero), axis, hx_max);
    hx_yield(call, hx_will_differentiate(call) && hx_rank(x) ? hx_gather_elements(b, x, indices, axis) : extremes);
    hx_yield(call, indices);
}

static void lower_vander(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_with_an_axis(b, hx_arg_as(call, "x", hx_result_dtype(call, 0)));
    if (!hx_ok(call)) return;
    hx_value *exponents = hx_iota(b, x->type.dtype, hx_arg_int(call, "N", hx_dim(x, -1)));
    if (!hx_arg_bool(call, "increasing", call->variant))
        exponents = hx_taken_from(b, (double)hx_count(exponents) - 1, exponents);
    hx_yield(call, hx_binary(b, HX_OP_POW, hx_unsqueeze(b, x, -1), exponents));
}

/* Computes op(x[i], x[i - 1]) for each i from 1 on, along `axis`. */
static hx_value *with_previous(hx_builder *b, hx_op op, hx_value *x, int axis) {
    int64_t length = hx_dim(x, axis), count = HX_MAX(0, length - 1);
    return hx_binary(b, op, hx_slice(b, x, axis, length - count, count, 1), hx_slice(b, x, axis, 0, count, 1));
}

static void lower_diff(hx_call *call) {
    hx_builder *b = call->b;
    hx_dtype dtype = hx_result_dtype(call, 0);
    hx_value *x = hx_arg_as(call, "self", dtype), *parts[3];
    hx_value *before = hx_arg_optional(call, "prepend"), *after = hx_arg_optional(call, "append");
    int axis = hx_arg_axis(call, "dim", hx_rank(x), -1), count = 0;
    int64_t order = hx_arg_int(call, "n", 1);
    if (before && order > 0) parts[count++] = hx_cast(b, before, dtype);
    parts[count++] = x;
    if (after && order > 0) parts[count++] = hx_cast(b, after, dtype);
    x = hx_concat(b, parts, count, axis);
    for (; order > 0 && hx_ok(call) && hx_dim(x, axis) > 0; order--)
        x = dtype == HX_BOOL ? hx_not(b, with_previous(b, HX_OP_EQ, x, axis)) : with_previous(b, HX_OP_SUB, x, axis);
    hx_yield(call, x);
}

/* The trapezoidal rule. The variant is the IR op that adds up the strips: SUM or CUMSUM. */
static void lower_trapezoid(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *heights = hx_arg_as(call, "y", b->real), *widths = hx_real(b, hx_arg_real(call, "dx", 1));
    int rank = hx_rank(heights), axis = hx_arg_axis(call, "dim", rank, -1);
    if (!hx_needs_rank(call, heights, 1, HX_MAX_RANK)) return;
    if (hx_has_arg(call, "x")) {
        hx_value *x = hx_arg_as(call, "x", b->real);
        x = hx_raise_rank(b, hx_rank(x) == 1 ? hx_laid_along(b, x, axis, rank) : x, HX_MAX(rank, hx_rank(x)));
        widths = with_previous(b, HX_OP_SUB, x, axis);
    }
    hx_value *strips = hx_mul(b, with_previous(b, HX_OP_ADD, heights, axis), hx_times(b, widths, 0.5));
    hx_value *area = hx_along(b, call->variant, strips, axis);
    hx_yield(call, call->variant == HX_OP_SUM ? hx_squeeze(b, area, axis) : area);
}

const hx_rule hx_scan_rules[] = {
    {"cumsum", lower_cumsum},
    {"cumprod", lower_cumprod},
    {"logcumsumexp", lower_logcumsumexp},
    {"cummax", lower_running_extreme, HX_OP_MAX},
    {"cummin", lower_running_extreme, HX_OP_MIN},
    {"vander", lower_vander},
    {"linalg_vander", lower_vander, true},
    {"diff", lower_diff},
    {"trapezoid trapz", lower_trapezoid, HX_OP_SUM},
    {"cumulative_trapezoid", lower_trapezoid, HX_OP_CUMSUM},
    {0},
};
