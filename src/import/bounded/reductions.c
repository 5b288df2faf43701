/* Adapters for reductions, sorting and products. They fill the padding with a value that cannot affect the result. */
#include <math.h>

#include "import/bounded/adapters.h"

static hx_value *neutral_for(hx_builder *b, hx_dtype dtype, int neutral) {
    if (neutral == HX_NEUTRAL_ZERO || neutral == HX_NEUTRAL_ONE) return hx_real(b, neutral == HX_NEUTRAL_ONE);
    if (hx_dtype_is_float(dtype))
        return hx_real(b, neutral == HX_NEUTRAL_NAN ? NAN : neutral == HX_NEUTRAL_LOWEST ? -INFINITY : INFINITY);
    return hx_extreme_number(b, dtype, neutral == HX_NEUTRAL_LOWEST);
}

static void neutralize(hx_call *call, int axes, int neutral) {
    /* An integer cannot hold the -inf that softmax and logsumexp need, so it is converted first, as they would do. */
    hx_tensor_args self = hx_list_tensor_args(call, "self");
    hx_dtype dtype = hx_result_dtype(call, 0);
    if (self.count && neutral == HX_NEUTRAL_LOWEST && hx_dtype_is_float(dtype)) {
        hx_tensor *x = self.items[0].tensor;
        if (!hx_dtype_is_float(x->dtype))
            hx_substitute_tensor(call, self.items, hx_tensor_like(call->b, x, hx_tensor_read(call->b, x), dtype));
    }
    hx_substitute_padding(call, "self", axes, neutral_for(call->b, hx_arg_torch_dtype(call, "self"), neutral));
}

static int reduced_axes(hx_call *call) { return hx_arg_axes(call, "dim", hx_arg_tensor(call, "self")->shape.rank); }
static int lane_axis(hx_call *call) { return hx_arg_axis(call, "dim", hx_arg_tensor(call, "self")->shape.rank, -1); }

void hx_adapt_reduction(hx_call *call, const hx_rule *rule, int neutral) {
    neutralize(call, reduced_axes(call), neutral);
    rule->lower(call);
}

/* For reductions that have no value when there are no elements, such as `max`. PyTorch raises, so the run fails. */
void hx_adapt_extreme(hx_call *call, const hx_rule *rule, int neutral) {
    hx_builder *b = call->b;
    const hx_tensor *self = hx_arg_tensor(call, "self");
    int axes = reduced_axes(call) & hx_bounded_axes(self);
    hx_assert(b, hx_is_above(b, hx_actual_count(b, self, axes), 0),
              "nothing was selected, and an empty tensor has no largest or smallest element. Append a default with "
              "torch.cat first");
    hx_adapt_reduction(call, rule, neutral);
}

void hx_adapt_index_of_extreme(hx_call *call, const hx_rule *rule, int neutral) {
    /* Without `dim` the result is a flat index, which padding on any axis but the first would shift. */
    int inner = hx_bounded_axes(hx_arg_tensor(call, "self")) & ~1;
    if (!hx_has_arg(call, "dim")) hx_refuse_any_of(call, inner);
    hx_adapt_extreme(call, rule, neutral);
}

/* The factor that turns sum / (capacity - correction), which the rule computes, into sum / (count - correction). */
static hx_value *recount(hx_builder *b, const hx_tensor *x, int axes, double correction) {
    double capacity = 1;
    for (int axis = 0; axis < x->shape.rank; axis++) capacity *= axes >> axis & 1 ? (double)x->shape.dims[axis] : 1;
    hx_value *count = hx_plus(b, hx_cast(b, hx_actual_count(b, x, axes), b->real), -correction);
    return hx_div(b, hx_real(b, fmax(capacity - correction, 0)), hx_clamp(b, count, 0, INFINITY));
}

static void scale_result(hx_call *call, hx_value *factor) {
    hx_tensor *result = hx_yielded_tensor(call, 0);
    if (result) hx_tensor_write(call->b, result, hx_mul(call->b, hx_tensor_read(call->b, result), factor));
}

void hx_adapt_mean(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    const hx_tensor *self = hx_arg_tensor(call, "self");
    int axes = reduced_axes(call);
    hx_adapt_reduction(call, rule, HX_NEUTRAL_ZERO);
    if (axes & hx_bounded_axes(self)) scale_result(call, recount(call->b, self, axes, 0));
}

/* For var and std. The padding is set to the mean, which changes neither the mean nor the sum of squared deviations. */
void hx_adapt_spread(hx_call *call, const hx_rule *rule, int is_rooted) {
    hx_builder *b = call->b;
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axes = reduced_axes(call);
    if (!(axes & hx_bounded_axes(self))) {
        rule->lower(call);
        return;
    }
    /* Dividing before summing keeps the sum of very large elements from overflowing. */
    hx_value *count = hx_cast(b, hx_actual_count(b, self, axes), b->real);
    hx_value *shares = hx_div(b, hx_cast(b, hx_read_padded(b, self, axes, hx_real(b, 0)), b->real), count);
    hx_substitute_padding(call, "self", axes, hx_reduce(b, HX_OP_SUM, shares, axes));
    rule->lower(call);
    hx_value *factor = recount(b, self, axes, hx_arg_real(call, "correction", hx_arg_bool(call, "unbiased", true)));
    scale_result(call, is_rooted ? hx_sqrt(b, factor) : factor);
}

void hx_adapt_norm(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    double order = hx_arg_real(call, hx_has_arg(call, "p") ? "p" : "ord", 2);
    hx_adapter_fn *adapt = order < 0 || isinf(order) ? hx_adapt_extreme : hx_adapt_reduction;
    adapt(call, rule, order < 0 ? HX_NEUTRAL_HIGHEST : HX_NEUTRAL_ZERO);
}

void hx_adapt_softmax(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    neutralize(call, 1 << lane_axis(call), HX_NEUTRAL_LOWEST);
    rule->lower(call);
}

/* Fills the padding so that it sorts last. This works because sorting is stable and treats NaN as the largest value. */
static void rank_padding_last(hx_call *call, bool descending) {
    neutralize(call, 1 << lane_axis(call), descending ? HX_NEUTRAL_LOWEST : HX_NEUTRAL_NAN);
}

void hx_adapt_sort(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    rank_padding_last(call, hx_arg_bool(call, "descending", false));
    rule->lower(call);
}

void hx_adapt_topk(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_builder *b = call->b;
    int axis = lane_axis(call);
    const hx_tensor *self = hx_arg_tensor(call, "self");
    hx_value *k = hx_number_value(b, hx_arg_number(call, "k", hx_int_number(1)), HX_I64), *length = NULL;
    if (self->lengths[axis] || (self->shape.rank > 0 && !hx_is_constant(k))) {
        hx_extent extent = hx_extent_of(b, self, axis);
        double most = fmin(hx_limits_of(k).highest, (double)extent.capacity);
        hx_substitute_int(call, hx_find_argument(call, "k"), (int64_t)most);
        length =
            hx_checked(b, k, hx_min(b, hx_at_most(b, hx_int_scalar(b, HX_I64, 0), k), hx_at_most(b, k, extent.length)),
                       HX_CHECK_LENGTH);
    }
    rank_padding_last(call, hx_arg_bool(call, "largest", true));
    rule->lower(call);
    hx_bound_results(call, axis, length);
}

/* Zeroes the padding, so that it adds nothing to a product. A matmul needs this only if its inner axis is bounded. */
void hx_adapt_product(hx_call *call, const hx_rule *rule, int sums_any_axis) {
    const char *left = hx_has_arg(call, "mat1") ? "mat1" : hx_has_arg(call, "input") ? "input" : "self";
    const hx_tensor *x = sums_any_axis ? NULL : hx_arg_tensor(call, left);
    if (!x || (x->shape.rank > 0 && x->lengths[x->shape.rank - 1]))
        hx_substitute_padding(call, NULL, ~0, hx_real(call->b, 0));
    rule->lower(call);
}
