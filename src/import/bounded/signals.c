/* Adapters for layers that work along a bounded axis, as a vocoder's do along time. */
#include <math.h>
#include <string.h>

#include "import/bounded/adapters.h"

/* The layer's first tensor. Refuses the node if one of its weights is bounded. NULL on failure. */
static hx_tensor_arg *layer_input(hx_call *call) {
    hx_tensor_args args = hx_list_tensor_args(call, NULL);
    for (int i = 1; i < args.count; i++) hx_refuse_any_of(call, hx_bounded_axes(args.items[i].tensor));
    if (args.count == 0) hx_refuse(call, "it needs a tensor");
    return hx_ok(call) ? args.items : NULL;
}

/* A convolution's result has this length along spatial axis `index` of `count`. */
static hx_value *convolved_length(hx_call *call, hx_value *length, int64_t kernel, int index, int count,
                                  bool transposed) {
    hx_builder *b = call->b;
    int64_t stride[HX_MAX_RANK], dilation[HX_MAX_RANK], padding[HX_MAX_RANK] = {0}, extra[HX_MAX_RANK];
    bool is_named = strcmp(call->overload, "padding") == 0;
    if (is_named && strcmp(hx_arg_text(call, "padding", ""), "same") == 0) return length;
    if (!is_named) hx_arg_per_axis(call, "padding", count, 0, padding);
    hx_arg_per_axis(call, "stride", count, 1, stride);
    hx_arg_per_axis(call, "dilation", count, 1, dilation);
    hx_arg_per_axis(call, "output_padding", count, 0, extra);
    if (!hx_ok(call)) return length;
    double step = (double)stride[index];
    double growth = (double)dilation[index] * (double)(kernel - 1) + 1 - 2 * (double)padding[index];
    if (transposed)
        length = hx_plus(b, hx_times(b, length, step), growth - step + (double)extra[index]);
    else
        length = hx_over(b, hx_plus(b, length, step - growth), step);
    if (transposed ? growth < 1 : growth > 1)
        hx_assert(b, hx_is_above(b, length, 0), "its input is too short to give any result");
    return length;
}

/* The padding is zeroed, so that it is what the convolution would find past the end. */
void hx_adapt_convolution(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    const hx_tensor_arg *input = layer_input(call);
    if (!input) return;
    const hx_tensor *x = input->tensor, *weight = hx_arg_tensor(call, "weight");
    int count = weight->shape.rank - 2, first = x->shape.rank - count;
    HX_REFUSE_IF(call, count < 1 || first < 1, "its weight does not fit its input");
    hx_refuse_any_of(call, hx_bounded_axes(x) & 1 << (first - 1));
    hx_substitute_padding(call, "input", -(1 << first), hx_real(call->b, 0));
    rule->lower(call);
    bool transposed = hx_arg_bool(call, "transposed", strstr(rule->name, "transpose") != NULL);
    for (int axis = 0; axis < x->shape.rank && hx_ok(call); axis++) {
        hx_value *length = x->lengths[axis];
        if (length && axis >= first)
            length =
                convolved_length(call, length, weight->shape.dims[2 + axis - first], axis - first, count, transposed);
        hx_bound_results(call, axis, length);
    }
}

/* With stored statistics, a batch norm maps each element by its channel alone. */
void hx_adapt_batch_norm(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    const hx_tensor_arg *input = layer_input(call);
    if (!input) return;
    hx_refuse_any_of(call, hx_bounded_axes(input->tensor) & (hx_arg_bool(call, "training", false) ? ~0 : 1 << 1));
    rule->lower(call);
    hx_tensor *result = hx_yielded_tensor(call, 0);
    if (result) memcpy((void *)result->lengths, (const void *)input->tensor->lengths, sizeof result->lengths);
}

/* Extends a bounded axis by reflecting it at its actual ends, or by repeating them. */
static hx_tensor *extend(hx_builder *b, hx_tensor *x, int axis, int64_t before, int64_t after, bool reflects) {
    hx_value *length = x->lengths[axis], *last = hx_plus(b, length, -1);
    int64_t capacity = x->shape.dims[axis];
    hx_value *places = hx_plus(b, hx_iota(b, HX_I64, capacity + before + after), -(double)before);
    if (reflects) places = hx_min(b, hx_abs(b, places), hx_sub(b, hx_times(b, last, 2), places));
    places = hx_binary_number(b, HX_OP_MIN, hx_min(b, places, last), (double)capacity - 1);
    hx_value *extended = hx_gather(b, hx_tensor_read(b, x), hx_binary_number(b, HX_OP_MAX, places, 0), axis);
    hx_value *is_long_enough = hx_is_above(b, length, reflects ? (double)HX_MAX(before, after) : 0);
    hx_tensor *result = hx_tensor_like(b, x, extended, x->dtype);
    if (before + after > 0) hx_assert(b, is_long_enough, "its input is too short for this padding");
    if (hx_builder_ok(b)) result->lengths[axis] = hx_plus(b, length, (double)(before + after));
    return result;
}

/* Pads bounded axes here, and leaves the other axes to the rule. */
void hx_adapt_mirror_pad(hx_call *call, const hx_rule *rule, int setting) {
    const char *mode = strcmp(rule->name, "pad") == 0 ? hx_arg_text(call, "mode", "constant") : rule->name;
    bool reflects = strncmp(mode, "reflect", strlen("reflect")) == 0;
    if (!reflects && strncmp(mode, "replicat", strlen("replicat")) != 0) {
        hx_adapt_pad(call, rule, setting);
        return;
    }
    hx_tensor_arg *input = layer_input(call);
    const char *name = hx_has_arg(call, "pad") ? "pad" : "padding";
    const hx_argument *list = hx_find_argument(call, name);
    hx_ints amounts = hx_arg_ints(call, name);
    HX_REFUSE_IF(call, !input || !list || list->kind != HX_ARGUMENT_LIST, "it needs a list of amounts");
    for (int axis = input->tensor->shape.rank - 1, at = 0; axis >= 0 && at + 1 < amounts.count; axis--, at += 2) {
        int64_t before = amounts.items[at], after = amounts.items[at + 1];
        if (!input->tensor->lengths[axis]) continue;
        if (HX_MIN(before, after) < 0 || HX_MAX(before, after) > HX_MAX_ELEMENTS) hx_refuse_bounded_axis(call, axis);
        if (!hx_ok(call)) return;
        hx_substitute_tensor(call, input, extend(call->b, input->tensor, axis, before, after, reflects));
        hx_substitute_int(call, &list->list.items[at], 0);
        hx_substitute_int(call, &list->list.items[at + 1], 0);
    }
    rule->lower(call);
    for (int axis = 0; axis < input->tensor->shape.rank; axis++)
        hx_bound_results(call, axis, input->tensor->lengths[axis]);
}

/* A bounded axis may grow by a whole factor. Its padding repeats its last element, as resizing does past the end. */
void hx_adapt_upsample(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_tensor_arg *input = layer_input(call);
    if (!input) return;
    const hx_tensor *x = input->tensor;
    hx_reals factors = hx_arg_reals(call, "scale_factors");
    bool scales = factors.count == x->shape.rank - 2 && !hx_arg_bool(call, "align_corners", false);
    for (int axis = 2; axis < x->shape.rank; axis++) {
        if (!x->lengths[axis]) continue;
        if (!scales || factors.items[axis - 2] != floor(factors.items[axis - 2])) hx_refuse_bounded_axis(call, axis);
        if (!strstr(rule->name, "nearest"))
            hx_substitute_tensor(call, input, extend(call->b, input->tensor, axis, 0, 0, false));
    }
    rule->lower(call);
    for (int axis = 0; axis < x->shape.rank && hx_ok(call); axis++)
        if (x->lengths[axis])
            hx_bound_results(call, axis, hx_times(call->b, x->lengths[axis], axis < 2 ? 1 : factors.items[axis - 2]));
}

/* The rule hides the padding of the keys. That of the values is zeroed, since a weight of 0 times NaN is NaN. */
void hx_adapt_attention(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    static const char *const names[] = {"query", "key", "value"};
    for (size_t i = 0; i < HX_COUNT(names); i++) {
        const hx_tensor *x = hx_arg_tensor(call, names[i]);
        int sequence = 1 << x->shape.rank >> 2, batch = x->shape.rank > 2;
        hx_refuse_any_of(call, hx_bounded_axes(x) & ~(sequence | batch));
        if (i > 0) hx_substitute_padding(call, names[i], sequence, hx_real(call->b, 0));
    }
    const hx_tensor *mask = hx_has_arg(call, "attn_mask") ? hx_arg_tensor(call, "attn_mask") : NULL;
    if (mask) hx_substitute_padding(call, "attn_mask", 1 << mask->shape.rank >> 1, hx_real(call->b, 0));
    rule->lower(call);
    const hx_tensor *query = hx_arg_tensor(call, "query"), *result = hx_yielded_tensor(call, 0);
    for (int axis = 0; result && axis < query->shape.rank; axis++)
        hx_bound_results(call, axis + result->shape.rank - query->shape.rank, query->lengths[axis]);
}
