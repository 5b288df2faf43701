#include "ir/custom_op.h"

bool hx_names_op(const char *name, const char *op) {
    size_t stem = strcspn(op, ".");
    if (strncmp(name, op, stem) != 0) return false;
    return !name[stem] || strcmp(name + stem, op[stem] ? op + stem : ".default") == 0;
}

static void name_tensors(const hx_op_arg *arg, const char *name, hx_tensor_info *inputs) {
    if (arg->kind == HX_ARG_TENSOR) inputs[arg->integer].name = name;
    for (size_t i = 0; i < arg->item_count; i++) name_tensors(arg->items[i], name, inputs);
}

bool hx_custom_op_describe(hx_arena *arena, const hx_opaque *opaque, hx_custom_op *custom) {
    hx_op_call *call = &custom->call;
    call->input_count = (size_t)opaque->operand_count;
    call->output_count = (size_t)opaque->result_count;
    size_t count = call->input_count + call->output_count;
    hx_tensor_info *tensors = HX_NEW(arena, hx_tensor_info, count);
    const hx_tensor_info **listed = HX_NEW(arena, const hx_tensor_info *, count);
    if (!tensors || !listed) return false;
    for (size_t i = 0; i < count; i++) {
        hx_type real = hx_real_type(&opaque->types[i]);
        tensors[i] = hx_type_info(&real, "");
        listed[i] = &tensors[i];
    }
    for (size_t i = 0; i < call->arg_count; i++) name_tensors(call->args[i], call->args[i]->name, tensors);
    for (size_t i = 0; i < custom->written_count; i++) {
        hx_tensor_info *updated = &tensors[count - custom->written_count + i];
        updated->name = tensors[custom->written[i]].name;
        updated->flags = HX_TENSOR_UPDATED_INPUT;
    }
    call->input_info = listed;
    call->output_info = listed + call->input_count;
    return true;
}

void hx_emit_custom_op(hx_builder *b, const hx_node *node, hx_value *const *in, const hx_quant *const *quants,
                       hx_value **out) {
    size_t count = (size_t)node->input_count + node->output_count;
    hx_opaque *opaque = hx_arena_copy(&b->ir->arena, node->opaque, 1, sizeof *opaque);
    hx_type *types = hx_arena_copy(&b->ir->arena, node->opaque->types, count, sizeof *types);
    if (!opaque || !types) hx_builder_fail_memory(b);
    for (int i = 0; opaque && types && i < node->output_count; i++) {
        hx_type *result = &types[node->input_count + i];
        *result = quants[i] ? (hx_type){quants[i]->storage, result->shape, quants[i]} : hx_real_type(result);
        opaque->types = types;
    }
    hx_emit_node(b, &(hx_node_spec){HX_OP_OPAQUE, in, node->input_count, .opaque = opaque ? opaque : node->opaque},
                 out);
}

hx_status hx_fail_without_kernel(const hx_custom_op *custom, hx_error *error) {
    return hx_fail(
        error, HX_UNSUPPORTED,
        "the custom op %s needs its kernel: name the plug-in that has it with --plugin LIBRARY.so, or in the "
        "options' custom_ops",
        custom->call.op);
}
