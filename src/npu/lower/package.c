/* Lowers the custom ops that a user's QNN op package implements. Tensor arguments keep PyTorch's shapes and order, and
 * every other argument becomes a QNN parameter of the same name. */
#include "ir/custom_op.h"
#include "npu/lower/lower.h"
#include "qnn/protocol.h"

/* The widest kind among a list's items. HX_ARG_NONE if it has only tensors and Nones, and so needs no parameter. */
static hx_op_arg_kind kind_of_items(const hx_op_arg *list) {
    hx_op_arg_kind widest = HX_ARG_NONE;
    for (size_t i = 0; i < list->item_count; i++) widest = HX_MAX(widest, list->items[i]->kind);
    return widest == HX_ARG_TENSOR ? HX_ARG_NONE : widest;
}

static void add_list(hx_lowering *l, const hx_op_arg *list) {
    hx_op_arg_kind kind = kind_of_items(list);
    if (kind == HX_ARG_NONE) return;
    hx_dtype dtype = kind == HX_ARG_BOOL ? HX_BOOL : kind == HX_ARG_INT ? HX_I32 : HX_F32;
    void *data = hx_net_alloc(l->net, list->item_count, hx_dtype_size(dtype));
    for (size_t i = 0; data && i < list->item_count; i++) {
        const hx_op_arg *item = list->items[i];
        if (item->kind < HX_ARG_BOOL || item->kind > HX_ARG_FLOAT ||
            (dtype == HX_I32 && item->integer != (int32_t)item->integer))
            hx_refuse(l, "QNN's parameter %s can hold only bools, 32-bit ints or floats", list->name);
        hx_store_real(dtype, data, i, item->real);
    }
    hx_net_param_tensor(l->net, list->name,
                        hx_net_static(l->net, (hx_type){dtype, HX_SHAPE((int64_t)list->item_count)}, data));
}

static void check_name(hx_lowering *l, const char *name) {
    if (strlen(name) >= HX_WIRE_NAME) hx_refuse(l, "the name %s is too long to pass to QNN", name);
}

static void add_parameter(hx_lowering *l, const hx_op_arg *arg) {
    check_name(l, arg->name);
    switch (arg->kind) {
    case HX_ARG_NONE:
    case HX_ARG_TENSOR: break;
    case HX_ARG_BOOL: hx_net_param_bool(l->net, arg->name, arg->integer); break;
    case HX_ARG_INT: hx_net_param_int(l->net, arg->name, arg->integer); break;
    case HX_ARG_FLOAT: hx_net_param_float(l->net, arg->name, (float)arg->real); break;
    case HX_ARG_STRING: hx_net_param_text(l->net, arg->name, arg->text); break;
    case HX_ARG_DTYPE: hx_net_param_text(l->net, arg->name, hx_dtype_name((hx_dtype)arg->integer)); break;
    case HX_ARG_LIST: add_list(l, arg); break;
    }
}

hx_net_tensor *hx_lower_package_op(hx_lowering *l, const hx_node *node) {
    if (!hx_is_package_op(node)) return hx_refuse(l, "no QNN op package has it");
    const hx_custom_op *custom = node->opaque->custom;
    check_name(l, custom->package);
    check_name(l, custom->type);
    hx_net_tensor **in = hx_net_alloc(l->net, (size_t)node->input_count + node->output_count, sizeof(hx_net_tensor *));
    if (!in) return &l->net->poison;
    hx_net_tensor **out = in + node->input_count;
    for (int i = 0; i < node->input_count; i++) in[i] = hx_operand(l, node->in[i]);
    for (int i = 0; i < node->output_count; i++) {
        out[i] = hx_net_computed(l->net, hx_inner_type(node->out[i]));
        hx_set_lowered(l, node->out[i], out[i]);
    }
    hx_net_add_op(l->net, custom->type, in, node->input_count, out, node->output_count);
    if (hx_net_ok(l->net)) l->net->ops.items[l->net->ops.count - 1].package = custom->package;
    for (size_t i = 0; i < custom->call.arg_count; i++) add_parameter(l, custom->call.args[i]);
    return out[0];
}
