/* repeat_interleave by counts that depend on the data, as a speech synthesizer repeats each phoneme by its duration. */
#include "import/aten/search.h"
#include "import/bounded/adapters.h"

/* For each position of the result, the entry that it repeats. Its length is the sum of the counts. */
static hx_tensor *repeated_entries(hx_call *call, hx_value *counts, int axis) {
    hx_builder *b = call->b;
    int64_t entries = hx_count(counts);
    hx_value *total = hx_reshape(b, hx_along(b, HX_OP_SUM, counts, 0), HX_SCALAR_SHAPE);
    hx_assert(b, hx_at_most(b, hx_int_scalar(b, HX_I64, 0), hx_along(b, HX_OP_AMIN, counts, 0)),
              "repeat_interleave got a negative count");
    const hx_argument *result = call->state->node->outputs.items;
    bool is_declared = hx_result_count(call) > 0 && result->kind == HX_ARGUMENT_VALUE && axis < result->value->rank;
    int64_t capacity = hx_capacity_for(call, total, is_declared ? result->value->sizes[axis] : (hx_size){0});
    hx_value *ends = hx_unsqueeze(b, hx_along(b, HX_OP_CUMSUM, counts, 0), 0);
    hx_value *found = hx_search_rows(b, ends, hx_unsqueeze(b, hx_iota(b, HX_I64, capacity), 0), entries, true);
    found = hx_binary_number(b, HX_OP_MIN, hx_flatten(b, found), (double)entries - 1);
    hx_tensor *indices = hx_tensor_like(b, call->state->importer->poison, found, HX_I64);
    if (hx_ok(call)) indices->lengths[0] = total;
    return indices;
}

/* One count for each entry of an axis, and 0 in its padding. */
static hx_value *counts_along(hx_builder *b, hx_tensor *repeats, hx_extent extent) {
    if (repeats->shape.rank == 1 && (repeats->lengths[0] || repeats->shape.dims[0] != 1))
        repeats = hx_conform(b, repeats, 0, extent);
    hx_value *counts = hx_expand(b, hx_tensor_read(b, repeats), HX_SHAPE(extent.capacity));
    if (hx_is_constant(extent.length)) return counts;
    return hx_replace(b, counts, hx_at_most(b, extent.length, hx_iota(b, HX_I64, extent.capacity)), 0);
}

void hx_adapt_repeats(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_builder *b = call->b;
    hx_tensor_args given = hx_list_tensor_args(call, "repeats");
    hx_value *counts = hx_arg_as(call, "repeats", HX_I64);
    hx_tensor *repeats =
        hx_tensor_like(b, given.count ? given.items[0].tensor : call->state->importer->poison, counts, HX_I64);
    bool gives_indices = !hx_has_arg(call, "self"), is_known = hx_is_constant(counts);
    hx_tensor *x = gives_indices ? repeats : hx_arg_tensor(call, "self");
    if (!hx_has_bounded(call) && (is_known || hx_shape_count(&x->shape) == 0)) {
        rule->lower(call);
        return;
    }
    if (x->shape.rank != 1 && (!hx_has_arg(call, "dim") || x->shape.rank == 0)) {
        HX_REFUSE_IF(call, hx_bounded_axes(x), "with a length that depends on the data, it needs `dim`");
        x = hx_view_reshape(b, x, HX_SHAPE(hx_shape_count(&x->shape)));
    }
    int axis = hx_arg_axis(call, "dim", x->shape.rank, 0);
    hx_arg_irrelevant(call, "output_size"); /* the length is checked against the declared size */
    hx_value *length = NULL;
    if (is_known && !gives_indices && hx_shape_count(&repeats->shape) == 1) {
        rule->lower(call);
        if (x->lengths[axis]) length = hx_times(b, x->lengths[axis], (double)hx_arg_int(call, "repeats", 1));
    } else {
        hx_tensor *indices = repeated_entries(call, counts_along(b, repeats, hx_extent_of(b, x, axis)), axis);
        hx_value *positions = hx_tensor_read(b, indices);
        hx_yield(call, gives_indices ? positions : hx_gather(b, hx_tensor_read(b, x), positions, axis));
        length = indices->lengths[0];
    }
    for (int i = 0; i < x->shape.rank; i++) hx_bound_results(call, i, i == axis ? length : x->lengths[i]);
}
