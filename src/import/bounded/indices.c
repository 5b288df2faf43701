/* Adapters for ops that take indices or masks. When reading, an index in the padding is replaced by 0. When writing, it
 * points to a spare element that is appended for the purpose and dropped afterwards. */
#include <string.h>

#include "import/bounded/adapters.h"
#include "import/bounded/selection.h"

hx_tensor *hx_indices_within(hx_builder *b, hx_tensor *indices, hx_extent extent, int64_t padding) {
    hx_value *x = hx_cast(b, hx_tensor_read(b, indices), HX_I64), *filled = hx_is_filled(b, indices, ~0);
    /* A gather checks indices against the capacity. That is not enough if the axis is bounded or has a spare
     * element. */
    bool needs_check = !hx_is_constant(extent.length) || padding > 0;
    if (needs_check) {
        x = hx_where(b, hx_is_below(b, x, 0), hx_add(b, x, extent.length), x);
        hx_value *is_bad = hx_max(b, hx_is_below(b, x, 0), hx_at_most(b, extent.length, x));
        is_bad = hx_reduce_truth(b, HX_OP_AMAX, filled ? hx_min(b, is_bad, filled) : is_bad, hx_all_axes(x));
        x = hx_checked(b, x, hx_not(b, is_bad), HX_CHECK_INDEX);
    }
    return hx_tensor_like(b, indices, filled ? hx_where(b, filled, x, hx_int_scalar(b, HX_I64, padding)) : x, HX_I64);
}

static void confine(hx_call *call, hx_tensor_arg *indices, const hx_tensor *self, int axis, bool to_spare) {
    if (!hx_bounded_axes(indices->tensor) && !self->lengths[axis] && !to_spare) return;
    hx_extent extent = hx_extent_of(call->b, self, axis);
    hx_substitute_tensor(call, indices,
                         hx_indices_within(call->b, indices->tensor, extent, to_spare ? extent.capacity : 0));
}

static void write_with_spare(hx_call *call, const hx_rule *rule, int axis) {
    hx_builder *b = call->b;
    hx_tensor_args args = hx_list_tensor_args(call, "self");
    if (!args.count) return;
    hx_tensor *self = args.items[0].tensor;
    hx_value *longer = hx_pad(b, hx_tensor_read(b, self), axis, 0, 1, 0);
    hx_substitute_tensor(call, &args.items[0], hx_tensor_like(b, self, longer, self->dtype));
    rule->lower(call);
    hx_tensor *result = hx_yielded_tensor(call, 0);
    if (!result) return;
    hx_value *written = hx_slice(b, hx_tensor_read(b, result), axis, 0, self->shape.dims[axis], 1);
    call->state->results[0].tensor = hx_tensor_like(b, self, written, result->dtype);
}

/* The subscripts of a tensor, with each mask written as one list of positions for each of its axes. */
typedef struct subscripts {
    hx_argument *slots; /* one for each axis. This list replaces the node's `indices` argument */
    int slot_count, count;
    hx_tensor_arg indices[HX_MAX_RANK];
    int axes[HX_MAX_RANK];
} subscripts;

static bool is_mask(const hx_tensor *index) { return index->dtype == HX_BOOL || index->dtype == HX_U8; }

static void add_subscript(hx_call *call, subscripts *s, hx_tensor *index) {
    hx_argument *slot = &s->slots[s->slot_count];
    *slot = (hx_argument){"", HX_ARGUMENT_OTHER};
    s->indices[s->count] = (hx_tensor_arg){slot, call->state->importer->poison};
    s->axes[s->count] = s->slot_count++;
    hx_substitute_tensor(call, &s->indices[s->count++], index);
}

/* Adds a mask as one index tensor for each of its axes. --capacity limits only reads, since a write adds no output. */
static void add_mask(hx_call *call, subscripts *s, const hx_tensor *self, hx_tensor *mask, int access) {
    hx_builder *b = call->b;
    for (int axis = 0; axis < mask->shape.rank; axis++)
        if (mask->lengths[axis] || self->lengths[s->slot_count + axis])
            mask = hx_conform(b, mask, axis, hx_extent_of(b, self, s->slot_count + axis));
    hx_selection found =
        access == HX_READS
            ? hx_select_true(call, mask)
            : hx_select_all_true(b, hx_flatten(b, hx_cast(b, hx_read_padded(b, mask, ~0, hx_real(b, 0)), HX_BOOL)));
    for (int axis = 0; axis < mask->shape.rank; axis++) {
        hx_tensor *index = hx_tensor_create(b, hx_coordinates_along(b, found.positions, &mask->shape, axis), HX_I64);
        if (!hx_ok(call)) return;
        if (!hx_is_constant(found.count)) index->lengths[0] = found.count;
        add_subscript(call, s, index);
    }
}

/* Gives the rule a copy of the node whose `indices` argument is s->slots. */
static void replace_indices(hx_call *call, const subscripts *s) {
    const hx_exported_node *node = call->state->node;
    hx_exported_node *copy = hx_arena_copy(&call->b->scratch, node, 1, sizeof *node);
    hx_argument *inputs =
        hx_arena_copy(&call->b->scratch, node->inputs.items, (size_t)node->inputs.count, sizeof *inputs);
    if (!copy || !inputs) {
        hx_builder_fail_memory(call->b);
        return;
    }
    inputs[hx_find_argument(call, "indices") - node->inputs.items].list = (hx_argument_list){s->slots, s->slot_count};
    copy->inputs.items = inputs;
    call->state->node = copy;
}

/* Reads `indices`. Sets a bit in `from_mask` for each axis indexed by a mask, whose positions need no range check. */
static subscripts read_subscripts(hx_call *call, const hx_tensor *self, int access, int *from_mask) {
    const hx_argument *given = hx_find_argument(call, "indices");
    subscripts s = {hx_call_alloc(call, HX_MAX_RANK, sizeof(hx_argument))};
    if (!given || given->kind != HX_ARGUMENT_LIST) hx_refuse(call, "it has no list of indices");
    for (int i = 0; given && s.slots && hx_ok(call) && i < given->list.count; i++) {
        hx_operand operand = hx_call_operand(call, &given->list.items[i]);
        hx_tensor *index = operand.kind == HX_OPERAND_TENSOR ? operand.tensor : NULL;
        int covered = index && is_mask(index) ? index->shape.rank : 1;
        if (covered == 0 || s.slot_count + covered > self->shape.rank) {
            hx_refuse(call, "its indices do not fit the tensor's axes");
        } else if (!index) {
            s.slots[s.slot_count++] = (hx_argument){"", HX_ARGUMENT_NONE};
        } else if (is_mask(index)) {
            *from_mask |= ((1 << covered) - 1) << s.slot_count;
            add_mask(call, &s, self, index, access);
        } else {
            add_subscript(call, &s, index);
        }
    }
    if (s.count == 0) hx_refuse(call, "it has no index");
    if (hx_ok(call)) replace_indices(call, &s);
    return s;
}

/* The extents of x[indices]. As in NumPy, the index axes replace the indexed axes if adjacent, and else come first. */
static hx_extents subscripted_extents(hx_call *call, const hx_tensor *self, const subscripts *s,
                                      const hx_extents *of_indices) {
    hx_extents all = {0};
    if (self->shape.rank - s->count + of_indices->rank > HX_MAX_RANK) {
        hx_refuse(call, "tensors of more than %d axes are not supported", HX_MAX_RANK);
        return all;
    }
    int place = s->axes[s->count - 1] - s->axes[0] + 1 == s->count ? s->axes[0] : 0;
    for (int axis = 0, next = 0; axis < self->shape.rank; axis++) {
        for (int i = 0; axis == place && i < of_indices->rank; i++) all.axes[all.rank++] = of_indices->axes[i];
        if (next < s->count && s->axes[next] == axis)
            next++;
        else
            all.axes[all.rank++] = (hx_extent){self->shape.dims[axis], self->lengths[axis]};
    }
    return all;
}

static void fit_values(hx_call *call, const hx_extents *extents) {
    hx_tensor_args values = hx_list_tensor_args(call, "values");
    for (int axis = 0; values.count && axis < values.items[0].tensor->shape.rank; axis++) {
        hx_tensor *x = values.items[0].tensor;
        int place = axis + extents->rank - x->shape.rank;
        if (place >= 0 && extents->axes[place].length && (x->lengths[axis] || x->shape.dims[axis] != 1))
            hx_substitute_tensor(call, &values.items[0], hx_conform(call->b, x, axis, extents->axes[place]));
        else if (x->lengths[axis])
            hx_refuse_bounded_axis(call, axis);
    }
}

static bool selects_by_data(hx_call *call) {
    hx_tensor_args args = hx_list_tensor_args(call, NULL);
    for (int i = 0; i < args.count; i++) {
        hx_tensor *x = args.items[i].tensor;
        if (hx_bounded_axes(x) || (i > 0 && is_mask(x) && !hx_is_constant(hx_tensor_read(call->b, x)))) return true;
    }
    return false;
}

void hx_adapt_subscript(hx_call *call, const hx_rule *rule, int access) {
    if (!selects_by_data(call)) {
        rule->lower(call);
        return;
    }
    const hx_tensor *self = hx_arg_tensor(call, "self");
    int from_mask = 0, spare_axis = -1;
    subscripts s = read_subscripts(call, self, access, &from_mask);
    if (!hx_ok(call)) return;
    hx_extents of_indices = hx_align_broadcast(call, (hx_tensor_args){s.indices, s.count});
    hx_extents extents = subscripted_extents(call, self, &s, &of_indices);
    int padded_axes = 0;
    for (int axis = 0; axis < of_indices.rank; axis++)
        padded_axes |= (of_indices.axes[axis].length && !hx_is_constant(of_indices.axes[axis].length)) << axis;

    for (int i = 0; i < s.count; i++) {
        const hx_tensor *index = s.indices[i].tensor;
        /* Writes from the indices' padding must go to the spare element. It is enough to redirect one index tensor that
         * has all the bounded axes. */
        bool diverts = access == HX_WRITES && padded_axes && spare_axis < 0 &&
                       hx_bounded_axes(index) << (of_indices.rank - index->shape.rank) == padded_axes;
        if (diverts) spare_axis = s.axes[i];
        if (diverts || !(from_mask >> s.axes[i] & 1)) confine(call, &s.indices[i], self, s.axes[i], diverts);
    }
    if (access == HX_READS) {
        rule->lower(call);
        for (int axis = 0; axis < extents.rank; axis++) hx_bound_results(call, axis, extents.axes[axis].length);
        return;
    }
    fit_values(call, &extents);
    if (padded_axes && spare_axis < 0) hx_refuse_bounded_axis(call, s.axes[0]);
    if (spare_axis >= 0)
        write_with_spare(call, rule, spare_axis);
    else
        rule->lower(call);
}

/* Trims a scatter's source or a gather's operand to the extents of the indices, as PyTorch lets it be larger. */
static void cover_indices(hx_call *call, const char *name, const hx_tensor *indices, int except_axis) {
    hx_tensor_args args = hx_list_tensor_args(call, name);
    for (int axis = 0; args.count && axis < HX_MIN(indices->shape.rank, args.items[0].tensor->shape.rank); axis++) {
        hx_tensor *x = args.items[0].tensor;
        if (axis == except_axis || !(x->lengths[axis] || indices->lengths[axis])) continue;
        hx_substitute_tensor(call, &args.items[0],
                             hx_conform_prefix(call->b, x, axis, hx_extent_of(call->b, indices, axis)));
    }
}

void hx_adapt_indices_along(hx_call *call, const hx_rule *rule, int access) {
    hx_tensor_args indices = hx_list_tensor_args(call, hx_has_arg(call, "index") ? "index" : "indices");
    const hx_tensor *self = hx_arg_tensor(call, "self");
    int axis = hx_arg_axis(call, "dim", self->shape.rank, 0);
    HX_REFUSE_IF(call, !indices.count || self->shape.rank == 0 || (!hx_has_arg(call, "dim") && self->shape.rank > 1),
                 "with a length that depends on the data, it needs `dim`, and a tensor with that axis");
    const hx_tensor *index = indices.items[0].tensor;
    if (strcmp(rule->name, "gather") == 0) cover_indices(call, "self", index, axis);
    cover_indices(call, "src", index, -1);
    hx_tensor_args source = hx_list_tensor_args(call, "source");
    if (source.count && index->shape.rank == 1 && axis < source.items[0].tensor->shape.rank)
        hx_substitute_tensor(call, &source.items[0],
                             hx_conform(call->b, source.items[0].tensor, axis, hx_extent_of(call->b, index, 0)));
    bool diverts = access == HX_WRITES && hx_bounded_axes(index);
    confine(call, &indices.items[0], self, axis, diverts);
    if (diverts)
        write_with_spare(call, rule, axis);
    else
        rule->lower(call);
}

void hx_adapt_embedding(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_tensor_args indices = hx_list_tensor_args(call, "indices");
    const hx_tensor *table = hx_arg_tensor(call, "weight");
    if (indices.count && table->shape.rank > 0) confine(call, &indices.items[0], table, 0, false);
    rule->lower(call);
}
