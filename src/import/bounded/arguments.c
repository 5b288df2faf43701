/* How adapters see and replace a call's arguments. */
#include <string.h>

#include "import/bounded/adapters.h"

static int collect(const hx_call *call, hx_argument_list list, const char *name, hx_tensor_arg *out) {
    int count = 0;
    for (const hx_argument *argument = list.items; argument && argument < list.items + list.count; argument++) {
        if (name && strcmp(argument->name, name) != 0) continue;
        hx_operand operand = hx_call_operand(call, argument);
        if (argument->kind == HX_ARGUMENT_LIST) count += collect(call, argument->list, NULL, out ? out + count : NULL);
        if (operand.kind != HX_OPERAND_TENSOR) continue;
        if (out) out[count] = (hx_tensor_arg){argument, operand.tensor};
        count++;
    }
    return count;
}

hx_tensor_args hx_list_tensor_args(hx_call *call, const char *name) {
    hx_argument_list all = call->state->node->inputs;
    hx_tensor_arg *items = hx_call_alloc(call, (size_t)collect(call, all, name, NULL), sizeof *items);
    return (hx_tensor_args){items, items ? collect(call, all, name, items) : 0};
}

bool hx_has_bounded(hx_call *call) {
    hx_tensor_args args = hx_list_tensor_args(call, NULL);
    for (int i = 0; i < args.count; i++)
        if (hx_bounded_axes(args.items[i].tensor)) return true;
    return false;
}

static void substitute(hx_call *call, const hx_argument *argument, hx_operand operand) {
    if (hx_ok(call) && !HX_PUSH(&call->b->scratch, &call->state->substitutes, (hx_substitute){argument, operand}))
        hx_builder_fail_memory(call->b);
}

void hx_substitute_tensor(hx_call *call, hx_tensor_arg *arg, hx_tensor *tensor) {
    if (!hx_ok(call) || tensor == arg->tensor) return;
    substitute(call, arg->argument, (hx_operand){HX_OPERAND_TENSOR, tensor});
    arg->tensor = tensor;
}

void hx_substitute_padding(hx_call *call, const char *name, int axes, hx_value *padding) {
    hx_tensor_args args = hx_list_tensor_args(call, name);
    for (int i = 0; i < args.count; i++) {
        hx_tensor *tensor = args.items[i].tensor;
        if (!(hx_bounded_axes(tensor) & axes)) continue;
        hx_value *padded = hx_read_padded(call->b, tensor, axes, padding);
        hx_substitute_tensor(call, &args.items[i], hx_tensor_like(call->b, tensor, padded, tensor->dtype));
    }
}

void hx_substitute_int(hx_call *call, const hx_argument *argument, int64_t integer) {
    substitute(call, argument, (hx_operand){HX_OPERAND_NUMBER, .number = hx_int_number(integer)});
}

hx_value *hx_varying_number(const hx_call *call, const hx_argument *argument) {
    hx_operand operand = hx_call_operand(call, argument);
    return operand.kind == HX_OPERAND_NUMBER && operand.number.dtype == HX_I64 ? operand.number.value : NULL;
}

hx_tensor *hx_yielded_tensor(const hx_call *call, int index) {
    const struct hx_call_state *state = call->state;
    bool is_tensor = hx_ok(call) && index < state->yielded && state->results[index].kind == HX_OPERAND_TENSOR;
    return is_tensor ? state->results[index].tensor : NULL;
}

void hx_bound_results(hx_call *call, int axis, hx_value *length) {
    for (int i = 0; i < call->state->yielded; i++) {
        hx_tensor *result = hx_yielded_tensor(call, i);
        if (result && length && axis < result->shape.rank) result->lengths[axis] = length;
    }
}

void hx_refuse_bounded_axis(hx_call *call, int axis) {
    hx_refuse(call, "it cannot work along axis %d, whose length depends on the data. " HX_SELECT_LATER, axis);
}

void hx_refuse_any_of(hx_call *call, int axes) {
    if (axes) hx_refuse_bounded_axis(call, __builtin_ctz((unsigned)axes));
}

/* The tensor's own axis that lines up with `axis` of the broadcast shape, or -1 if the tensor is repeated along it. */
static int own_axis(const hx_tensor *tensor, int axis, int rank) {
    axis -= rank - tensor->shape.rank;
    return axis >= 0 && (tensor->lengths[axis] || tensor->shape.dims[axis] != 1) ? axis : -1;
}

hx_extents hx_align_broadcast(hx_call *call, hx_tensor_args args) {
    hx_extents all = {0};
    for (int i = 0; i < args.count; i++) all.rank = HX_MAX(all.rank, args.items[i].tensor->shape.rank);
    for (int axis = 0; axis < all.rank; axis++) {
        bool is_bounded = false;
        for (int i = 0; i < args.count; i++) {
            int own = own_axis(args.items[i].tensor, axis, all.rank);
            is_bounded |= own >= 0 && args.items[i].tensor->lengths[own];
        }
        for (int i = 0; is_bounded && i < args.count; i++) {
            hx_tensor *tensor = args.items[i].tensor;
            int own = own_axis(tensor, axis, all.rank);
            if (own < 0) continue;
            if (!all.axes[axis].length) all.axes[axis] = hx_extent_of(call->b, tensor, own);
            hx_substitute_tensor(call, &args.items[i], hx_conform(call->b, tensor, own, all.axes[axis]));
        }
    }
    return all;
}
