/* Rules for nonzero, masked_select and NMS. They handle bounded arguments themselves, and need no adapter. */
#include "import/bounded/selection.h"

#include <math.h>

#include "import/bounded/adapters.h"

static int64_t allowed_capacity(hx_call *call, int64_t most) {
    if (call->state->importer->settings.mode == HX_IMPORT_TRAINING)
        hx_refuse(call, "a shape that depends on the data cannot be trained through. Mask with torch.where instead");
    return hx_allowed_capacity(call, most);
}

/* Emits a selection. If its operands are constant, it folds, and the positions get their exact static length. */
static hx_selection emit_selection(hx_builder *b, hx_op op, hx_value *const *in, hx_attr attr) {
    if (hx_count(in[0]) == 0) return (hx_selection){hx_iota(b, HX_I64, 0), hx_int_scalar(b, HX_I64, 0)};
    hx_value *out[HX_MAX_RESULTS] = {&b->poison, &b->poison};
    hx_emit_node(b, &(hx_node_spec){op, in, hx_op_describe(op)->min_inputs, &attr}, out);
    double count;
    if (hx_as_scalar(out[1], &count)) out[0] = hx_slice(b, out[0], 0, 0, (int64_t)count, 1);
    return (hx_selection){out[0], out[1]};
}

hx_selection hx_select_all_true(hx_builder *b, hx_value *flags) {
    return emit_selection(b, HX_OP_NONZERO, &flags, (hx_attr){.selection.capacity = hx_count(flags)});
}

typedef struct known_selection {
    hx_selection selection;
    const hx_value *guard; /* of the branch that made it. It selects nothing when that branch is not taken */
} known_selection;

/* A mask that is used again keeps the capacity that its first use was given, unless that was in another branch. */
hx_selection hx_select_true(hx_call *call, hx_tensor *mask) {
    hx_builder *b = call->b;
    hx_table *known = &call->state->importer->selections;
    hx_value *flags = hx_cast(b, hx_tensor_read(b, mask), HX_BOOL), *filled = hx_is_filled(b, mask, ~0);
    flags = hx_flatten(b, filled ? hx_min(b, flags, filled) : flags);
    if (hx_is_constant(flags)) return hx_select_all_true(b, flags);
    known_selection *entry = hx_table_get(known, (uintptr_t)flags);
    if (entry && (!entry->guard || entry->guard == b->guard)) return entry->selection;

    hx_attr attr = {.selection.capacity = allowed_capacity(call, hx_count(flags))};
    hx_selection made = emit_selection(b, HX_OP_NONZERO, &flags, attr);
    entry = hx_ok(call) ? hx_call_alloc(call, 1, sizeof *entry) : NULL;
    if (entry) *entry = (known_selection){made, b->guard};
    if (entry && !hx_table_put(known, (uintptr_t)flags, entry)) hx_builder_fail_memory(b);
    return made;
}

hx_value *hx_coordinates_along(hx_builder *b, hx_value *positions, const hx_shape *shape, int axis) {
    if (hx_count(positions) == 0) return positions;
    positions = hx_over(b, positions, (double)hx_shape_span(shape, axis + 1, shape->rank));
    return axis > 0 ? hx_binary_number(b, HX_OP_REM, positions, (double)shape->dims[axis]) : positions;
}

enum { AS_ROWS, AS_TUPLE };

static void lower_nonzero(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, hx_has_arg(call, "condition") ? "condition" : "self");
    hx_selection found = hx_select_true(call, x);
    hx_value *columns[HX_MAX_RANK];
    for (int axis = 0; axis < x->shape.rank; axis++) {
        hx_value *coordinates = hx_coordinates_along(b, found.positions, &x->shape, axis);
        columns[axis] = hx_unsqueeze(b, coordinates, 1);
        if (call->variant == AS_TUPLE) hx_yield(call, coordinates);
    }
    if (x->shape.rank == 0)
        hx_yield(call, call->variant == AS_TUPLE ? found.positions
                                                 : hx_full(b, HX_I64, HX_SHAPE(hx_count(found.positions), 0), 0));
    else if (call->variant == AS_ROWS)
        hx_yield(call, hx_concat(b, columns, x->shape.rank, 1));
    hx_bound_results(call, 0, found.count);
}

static void lower_masked_select(hx_call *call) {
    hx_builder *b = call->b;
    hx_extents extents = hx_align_broadcast(call, hx_list_tensor_args(call, NULL));
    hx_value *x = hx_arg(call, "self"), *flags = hx_arg(call, "mask");
    hx_shape shape = x->type.shape;
    if (!hx_shape_broadcast(&x->type.shape, &flags->type.shape, &shape)) hx_refuse(call, "its shapes do not broadcast");
    hx_tensor *mask = hx_tensor_create(b, hx_expand(b, flags, shape), HX_BOOL);
    if (!hx_ok(call)) return;
    for (int axis = 0; axis < shape.rank; axis++) mask->lengths[axis] = extents.axes[axis].length;
    hx_selection found = hx_select_true(call, mask);
    hx_yield(call, hx_gather(b, hx_flatten(b, hx_expand(b, x, shape)), found.positions, 0));
    hx_bound_results(call, 0, found.count);
}

static void lower_nms(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *boxes = hx_arg_tensor(call, "dets"), *scores = hx_arg_tensor(call, "scores");
    double threshold = hx_arg_real(call, "iou_threshold", 0);
    if (!hx_needs_rank(call, hx_tensor_read(b, boxes), 2, 2) || !hx_needs_rank(call, hx_tensor_read(b, scores), 1, 1))
        return;
    if (boxes->lengths[1]) hx_refuse_bounded_axis(call, 1);
    hx_extent extent = hx_extent_of(b, boxes, 0);
    hx_value *in[] = {hx_tensor_read(b, boxes), hx_tensor_read(b, hx_conform(b, scores, 0, extent)), extent.length};
    /* torchvision compares a float IoU with a double threshold. Rounding the threshold down gives the same answers. */
    float rounded = (float)threshold > threshold ? nextafterf((float)threshold, -INFINITY) : (float)threshold;
    hx_attr attr = {.selection = {allowed_capacity(call, extent.capacity), .threshold = rounded}};
    hx_selection kept = emit_selection(b, HX_OP_NMS, in, attr);
    hx_yield(call, kept.positions);
    hx_bound_results(call, 0, kept.count);
}

const hx_rule hx_selection_rules[] = {
    {"nonzero argwhere", lower_nonzero, AS_ROWS},
    {"nonzero_numpy where.default", lower_nonzero, AS_TUPLE},
    {"masked_select", lower_masked_select},
    {"torchvision::nms", lower_nms},
    {0},
};
