/* Adapters for ops that read, make or change the length of an axis. */
#include <math.h>
#include <string.h>

#include "import/bounded/adapters.h"
#include "import/bounded/selection.h"

static hx_value *int64(hx_builder *b, int64_t number) { return hx_int_scalar(b, HX_I64, number); }
static hx_value *not_negative(hx_builder *b, hx_value *x) { return hx_max(b, x, int64(b, 0)); }
static hx_value *steps_in(hx_builder *b, hx_value *span, int64_t step) {
    return hx_over(b, hx_plus(b, span, (double)step - 1), (double)step);
}

static hx_argument_list list_named(const hx_call *call, const char *name) {
    const hx_argument *argument = hx_find_argument(call, name);
    return argument && argument->kind == HX_ARGUMENT_LIST ? argument->list : (hx_argument_list){0};
}

static int64_t capacity_of(hx_call *call, const hx_argument *size, hx_value *number) {
    return hx_capacity_for(call, number, size->kind == HX_ARGUMENT_VALUE ? size->value->number : (hx_size){0});
}

/* Copies the lengths of a view's base to the view. After a failure `view` may be a root, which is left unchanged. */
static hx_tensor *with_lengths(hx_tensor *view) {
    if (view->base) memcpy((void *)view->lengths, (const void *)view->base->lengths, sizeof view->lengths);
    return view;
}

void hx_adapt_size(hx_call *call, const hx_rule *rule, int setting) {
    (void)rule, (void)setting;
    const hx_tensor *self = hx_arg_tensor(call, "self");
    hx_yield(call, hx_actual_count(call->b, self, hx_arg_axes(call, "dim", self->shape.rank)));
}

/* Adapts ops that take a list of sizes or repeats, such as zeros and expand, where an item may depend on the data. */
void hx_adapt_factory(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    bool repeats = !hx_has_arg(call, "size"), reads_self = repeats || strstr("expand broadcast_to", rule->name);
    hx_argument_list sizes = list_named(call, !repeats ? "size" : hx_has_arg(call, "dims") ? "dims" : "repeats");
    const hx_tensor *self = reads_self ? hx_arg_tensor(call, "self") : call->state->importer->poison;
    int rank = HX_MAX(sizes.count, self->shape.rank);
    hx_value *lengths[HX_MAX_RANK] = {0};
    for (int axis = rank - sizes.count; rank <= HX_MAX_RANK && axis < rank; axis++) {
        const hx_argument *size = &sizes.items[axis - rank + sizes.count];
        hx_value *number = hx_varying_number(call, size);
        int own = axis - rank + self->shape.rank;
        bool is_bounded = own >= 0 && self->lengths[own];
        if (is_bounded && repeats && (number || hx_call_operand(call, size).number.integer != 1))
            hx_refuse_bounded_axis(call, own);
        if (!number) continue;
        if (is_bounded) {
            hx_substitute_int(call, size, -1);
            lengths[axis] = self->lengths[own];
        } else {
            hx_substitute_int(call, size, capacity_of(call, size, number));
            lengths[axis] = hx_times(call->b, number, own >= 0 && repeats ? (double)self->shape.dims[own] : 1);
            hx_value *is_size = hx_at_most(call->b, int64(call->b, 0), number);
            lengths[axis] = hx_checked(call->b, lengths[axis], is_size, HX_CHECK_LENGTH);
        }
    }
    rule->lower(call);
    for (int axis = 0; axis < HX_MAX_RANK; axis++) hx_bound_results(call, axis, lengths[axis]);
}

void hx_adapt_arange(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_builder *b = call->b;
    const hx_argument *argument = hx_find_argument(call, "end");
    hx_value *end = hx_varying_number(call, argument), *length = NULL;
    hx_number start = hx_arg_number(call, "start", hx_int_number(0)),
              step = hx_arg_number(call, "step", hx_int_number(1));
    if (end && !start.value && !step.value && start.dtype == HX_I64 && step.dtype == HX_I64 && step.integer > 0) {
        hx_substitute_int(call, argument, HX_MAX(capacity_of(call, argument, end), start.integer));
        length = steps_in(b, not_negative(b, hx_plus(b, end, -start.real)), step.integer);
    }
    rule->lower(call);
    hx_bound_results(call, 0, length);
}

/* Reshapes in the case where padding would end up between real elements, as for [2, n] to [2 * n]. The real elements
 * are gathered into order. `from` and `to` are the old and new bounded axes, and shape.dims[to] is 1. */
static void yield_regrouped(hx_call *call, const hx_rule *rule, hx_tensor *self, int from, hx_shape shape, int to) {
    hx_builder *b = call->b;
    int64_t count = hx_shape_count(&self->shape), others = hx_shape_count(&shape), rows = hx_shape_span(&shape, 0, to);
    hx_value *actual = hx_actual_count(b, self, ~0), *length = hx_over(b, actual, (double)others);
    length = hx_checked(b, length, hx_not(b, hx_binary_number(b, HX_OP_REM, actual, (double)others)), HX_CHECK_LENGTH);
    shape.dims[to] = count / others;

    hx_value *starts = hx_mul(b, hx_iota(b, HX_I64, rows), hx_over(b, actual, (double)rows));
    hx_value *places = hx_add(b, hx_unsqueeze(b, starts, 1), hx_iota(b, HX_I64, hx_shape_count(&shape) / rows));
    hx_value *old_row = hx_max(b, hx_actual_count(b, self, -(1 << from)), int64(b, 1));
    hx_value *positions =
        hx_times(b, hx_div(b, places, old_row), (double)hx_shape_span(&self->shape, from, self->shape.rank));
    positions = hx_min(b, hx_add(b, positions, hx_binary(b, HX_OP_REM, places, old_row)), int64(b, count - 1));
    hx_tensor *view =
        hx_view_gather(b, hx_view_reshape(b, self, HX_SHAPE(count)), 0, hx_reshape(b, positions, shape), true);

    hx_consume_all(call); /* the declared result already gives the requested shape */
    if (strstr(rule->name, "view") || hx_tensor_is_contiguous(self))
        hx_yield_tensor(call, view);
    else
        hx_yield(call, hx_tensor_read(b, view));
    hx_bound_results(call, to, length);
}

/* If the bounded axis only splits, or merges with later axes, its padding stays at the end and a plain reshape
 * works. */
void hx_adapt_reshape(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_builder *b = call->b;
    hx_tensor_args args = hx_list_tensor_args(call, "self");
    int axes = args.count ? hx_bounded_axes(args.items[0].tensor) : 0;
    if (!axes) {
        rule->lower(call);
        return;
    }
    hx_tensor *self = args.items[0].tensor;
    int from = __builtin_ctz((unsigned)axes), to = 0, unknown = 0;
    hx_shape shape = {hx_result_rank(call, 0)};
    for (int axis = 0; axis < shape.rank; axis++) {
        if (hx_result_size(call, 0, axis, &shape.dims[axis])) continue;
        shape.dims[to = axis] = 1;
        unknown++;
    }
    HX_REFUSE_IF(call,
                 axes != 1 << from || unknown != 1 || !hx_shape_is_valid(&shape) || hx_shape_count(&shape) == 0 ||
                     hx_shape_count(&self->shape) == 0,
                 "it needs just one axis whose length depends on the data, before and after. " HX_SELECT_LATER);
    if (hx_shape_span(&shape, 0, to) != hx_shape_span(&self->shape, 0, from)) {
        yield_regrouped(call, rule, self, from, shape, to);
        return;
    }

    int64_t old_row = hx_shape_span(&self->shape, from + 1, self->shape.rank),
            new_row = hx_shape_span(&shape, to + 1, shape.rank);
    int64_t period = new_row / hx_common_divisor(old_row, new_row), capacity = self->shape.dims[from] / period * period;
    hx_value *count = hx_times(b, self->lengths[from], (double)old_row), *length = hx_over(b, count, (double)new_row);
    if (old_row == new_row) length = self->lengths[from];
    if (old_row % new_row)
        length =
            hx_checked(b, length, hx_not(b, hx_binary_number(b, HX_OP_REM, count, (double)new_row)), HX_CHECK_LENGTH);
    if (capacity < self->shape.dims[from]) {
        hx_tensor *whole_rows = hx_view_slice(b, self, from, 0, capacity, 1);
        whole_rows->layout = self->layout;
        hx_substitute_tensor(call, &args.items[0], whole_rows);
    }
    hx_argument_list sizes = list_named(call, hx_has_arg(call, "size")    ? "size"
                                              : hx_has_arg(call, "shape") ? "shape"
                                                                          : "sizes");
    shape.dims[to] = capacity * old_row / new_row;
    /* `unflatten` lists only the sizes that replace its axis. */
    int first = sizes.count && sizes.count < shape.rank ? hx_arg_axis(call, "dim", self->shape.rank, 0) : 0;
    for (int i = 0; i < sizes.count && first + i < shape.rank; i++)
        hx_substitute_int(call, &sizes.items[i], shape.dims[first + i]);
    rule->lower(call);
    hx_bound_results(call, to, length);
}

/* Resolves a slice bound as Python does: a negative bound counts from the end, and it is clamped to the length. */
static hx_value *clamp_bound(hx_builder *b, hx_number bound, hx_extent extent) {
    hx_value *x = hx_number_value(b, bound, HX_I64);
    hx_limits limits = hx_limits_of(x);
    if (limits.lowest > (double)extent.capacity) return extent.length;
    if (limits.lowest >= 0) return hx_min(b, extent.length, x);
    hx_value *from_end = not_negative(b, hx_add(b, x, extent.length));
    return limits.highest < 0 ? from_end : hx_where(b, hx_is_below(b, x, 0), from_end, hx_min(b, extent.length, x));
}

static hx_tensor *view_span(hx_builder *b, hx_tensor *whole, int axis, hx_number start, hx_number end) {
    hx_extent extent = hx_extent_of(b, whole, axis);
    hx_value *length = clamp_bound(b, end, extent);
    int64_t capacity = (int64_t)fmin(hx_limits_of(length).highest, (double)extent.capacity);
    hx_tensor *view;
    if (!start.value && start.integer >= 0) {
        int64_t first = HX_MIN(start.integer, capacity);
        if (first > 0) length = not_negative(b, hx_plus(b, length, -(double)first));
        view = hx_view_slice(b, whole, axis, first < capacity ? first : 0, capacity - first, 1);
    } else {
        hx_value *first = clamp_bound(b, start, extent);
        if (!start.value && start.integer > -capacity) capacity = -start.integer;
        length = hx_min(b, not_negative(b, hx_sub(b, length, first)), int64(b, capacity));
        /* Wrap around instead of clamping, so that all positions are distinct and the view can be written to. */
        hx_value *positions =
            hx_binary_number(b, HX_OP_REM, hx_add(b, hx_iota(b, HX_I64, capacity), first), (double)extent.capacity);
        view = hx_view_gather(b, whole, axis, positions, false);
    }
    if (hx_builder_ok(b)) with_lengths(view)->lengths[axis] = hx_is_constant(length) ? NULL : length;
    return view;
}

static hx_tensor *view_steps(hx_builder *b, hx_tensor *span, int axis, int64_t step) {
    step = HX_MIN(step, span->shape.dims[axis]);
    if (step <= 1) return span;
    hx_tensor *view = hx_view_slice(b, span, axis, 0, hx_ceil_div(span->shape.dims[axis], step), step);
    if (hx_builder_ok(b) && with_lengths(view)->lengths[axis])
        view->lengths[axis] = steps_in(b, span->lengths[axis], step);
    return view;
}

static bool has_limits(hx_number number) {
    if (!number.value) return true;
    hx_limits limits = hx_limits_of(number.value);
    return isfinite(limits.highest - limits.lowest);
}

void hx_adapt_slice(hx_call *call, const hx_rule *rule, int access) {
    hx_builder *b = call->b;
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axis = hx_arg_axis(call, "dim", self->shape.rank, 0);
    hx_number start = hx_arg_number(call, "start", hx_int_number(0)),
              end = hx_arg_number(call, "end", hx_int_number(INT64_MAX));
    int64_t step = hx_arg_int(call, "step", 1), size;
    bool is_bounded = access == HX_WRITES ? hx_arg_tensor(call, "src")->lengths[axis] != NULL
                                          : !hx_result_size(call, 0, axis, &size) && (start.value || end.value) &&
                                                (has_limits(start) || !end.value);
    /* The plain rule handles static slices, and windows of fixed length at a varying position, as in a cache. */
    if (!hx_ok(call) || step <= 0 || self->shape.rank == 0 || !(self->lengths[axis] || is_bounded)) {
        rule->lower(call);
        return;
    }
    hx_tensor *whole = access == HX_WRITES ? hx_tensor_like(b, self, hx_tensor_read(b, self), self->dtype) : self;
    hx_tensor *part = view_steps(b, view_span(b, whole, axis, start, end), axis, step);
    if (access == HX_READS) {
        hx_yield_tensor(call, part);
        hx_bound_results(call, axis, hx_extent_of(b, part, axis).length);
        return;
    }
    hx_tensor *source = hx_conform(b, hx_arg_tensor(call, "src"), axis, hx_extent_of(b, part, axis));
    hx_write_unpadded(b, part, hx_tensor_read(b, source));
    hx_yield_tensor(call, whole);
}

void hx_adapt_select(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_builder *b = call->b;
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axis = hx_arg_axis(call, "dim", self->shape.rank, 0);
    if (!self->lengths[axis]) {
        rule->lower(call);
        return;
    }
    hx_tensor *index = hx_tensor_create(b, hx_arg_as(call, "index", HX_I64), HX_I64);
    if (!hx_ok(call)) return;
    index = hx_indices_within(b, index, hx_extent_of(b, self, axis), 0);
    hx_yield_tensor(call, hx_view_gather(b, self, axis, hx_tensor_read(b, index), false));
}

void hx_adapt_flip(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_builder *b = call->b;
    const hx_tensor *self = hx_arg_tensor(call, "self");
    int rank = self->shape.rank, axes = hx_arg_ints(call, "dims").count ? hx_arg_axes(call, "dims", rank) : 0;
    rule->lower(call);
    hx_tensor *result = hx_yielded_tensor(call, 0);
    /* Flipping has moved the padding to the front, so shift the real elements back to the start. */
    for (int axis = 0; result && axis < rank; axis++) {
        if (!(axes >> axis & 1) || !self->lengths[axis]) continue;
        int64_t capacity = self->shape.dims[axis];
        hx_value *positions =
            hx_add(b, hx_iota(b, HX_I64, capacity), hx_taken_from(b, (double)capacity, self->lengths[axis]));
        hx_tensor_write(b, result,
                        hx_gather(b, hx_tensor_read(b, result), hx_min(b, positions, int64(b, capacity - 1)), axis));
    }
}

/* The existing axis along which the parts are joined, or -1 if they are stacked on a new axis. */
static int joined_axis(hx_call *call, int kind, int rank) {
    if (kind == HX_JOIN_ALONG_DIM) return hx_arg_axis(call, "dim", rank, 0);
    if (kind == HX_JOIN_AS_COLUMNS) return rank > 1;
    return kind == HX_JOIN_AS_ROWS && rank > 1 ? 0 : -1;
}

/* PyTorch's cat ignores a part of shape [0], whatever the shapes of the other parts. */
static bool is_left_out(const hx_tensor *part, int axis) {
    return axis >= 0 && part->shape.rank == 1 && part->shape.dims[0] == 0;
}

static void align_parts(hx_call *call, hx_tensor_args parts, int axis) {
    hx_extent extent = {0};
    for (int i = 0; i < parts.count; i++) {
        hx_tensor *part = parts.items[i].tensor;
        if (axis >= part->shape.rank || is_left_out(part, axis)) continue;
        if (!extent.length) extent = hx_extent_of(call->b, part, axis);
        hx_substitute_tensor(call, &parts.items[i], hx_conform(call->b, part, axis, extent));
    }
}

/* Joins the parts with their padding included, and then gathers the real elements to the front. */
void hx_adapt_join(hx_call *call, const hx_rule *rule, int kind) {
    hx_builder *b = call->b;
    hx_tensor_args parts = hx_list_tensor_args(call, "tensors");
    int rank = 0, bounded = 0;
    for (int i = 0; i < parts.count; i++) {
        rank = HX_MAX(rank, parts.items[i].tensor->shape.rank);
        bounded |= hx_bounded_axes(parts.items[i].tensor);
    }
    int axis = joined_axis(call, kind, rank), count = 0;
    if (strcmp(rule->name, "column_stack") == 0 && bounded > 1) hx_refuse_bounded_axis(call, 1);
    for (int i = 0; bounded && kind != HX_JOIN_ON_NEW_AXIS && i < parts.count; i++)
        if (parts.items[i].tensor->shape.rank != rank && !is_left_out(parts.items[i].tensor, axis))
            hx_refuse(call, "parts whose length depends on the data must have the same rank as the others");
    for (int other = 0; other < rank; other++)
        if (other != axis && bounded >> other & 1) align_parts(call, parts, other);
    rule->lower(call);

    hx_tensor *joined = hx_yielded_tensor(call, 0);
    hx_value **flags = (hx_value **)hx_call_alloc(call, (size_t)parts.count, sizeof *flags);
    if (!joined || !flags || axis < 0 || !(bounded >> axis & 1)) return;
    for (int i = 0; i < parts.count; i++) {
        if (is_left_out(parts.items[i].tensor, axis)) continue;
        hx_extent extent = hx_extent_of(b, parts.items[i].tensor, axis);
        flags[count++] = hx_less(b, hx_iota(b, HX_I64, extent.capacity), extent.length);
    }
    hx_selection filled = hx_select_all_true(b, hx_concat(b, flags, count, 0));
    hx_tensor_write(b, joined, hx_gather(b, hx_tensor_read(b, joined), filled.positions, axis));
    hx_bound_results(call, axis, filled.count);
}

/* Pads the end of a bounded axis with the op's `value`. Models do this to return a fixed number of detections. */
void hx_adapt_pad(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_builder *b = call->b;
    const hx_tensor *self = hx_arg_tensor(call, "self");
    hx_argument_list amounts = list_named(call, "pad");
    hx_value *lengths[HX_MAX_RANK] = {0};
    int filled_axes = 0;
    for (int axis = self->shape.rank - 1, at = 0; axis >= 0 && at + 1 < amounts.count; axis--, at += 2) {
        hx_number before = hx_call_operand(call, &amounts.items[at]).number,
                  after = hx_call_operand(call, &amounts.items[at + 1]).number;
        if (!self->lengths[axis] || (!before.value && !after.value && !before.integer && !after.integer)) continue;
        if (before.value || before.integer < 0 || strcmp(hx_arg_text(call, "mode", "constant"), "constant") != 0)
            hx_refuse_bounded_axis(call, axis);
        hx_value *added = hx_number_value(b, after, HX_I64);
        hx_substitute_int(call, &amounts.items[at + 1], capacity_of(call, &amounts.items[at + 1], added));
        lengths[axis] = hx_plus(b, hx_add(b, self->lengths[axis], added), before.real);
        lengths[axis] = hx_checked(b, lengths[axis], hx_at_most(b, int64(b, 0), lengths[axis]), HX_CHECK_LENGTH);
        filled_axes |= 1 << axis;
    }
    hx_number value = hx_arg_number(call, "value", hx_int_number(0));
    hx_substitute_padding(call, "self", filled_axes, hx_number_value(b, value, hx_computed_dtype(self->dtype)));
    rule->lower(call);
    for (int axis = 0; axis < HX_MAX_RANK; axis++) hx_bound_results(call, axis, lengths[axis]);
}
