/* The calls to delegates in an ExecuTorch program. */
#include "import/aten/families.h"

static void call_delegate(hx_call *call) {
    hx_argument_list all = call->state->node->inputs;
    if (all.count == 0 || all.items[0].kind != HX_ARGUMENT_OPAQUE) {
        hx_refuse(call,
                  "the model is already lowered for ExecuTorch. Save it before to_edge, or give hexcast its .pte");
        return;
    }
    const hx_opaque *opaque = all.items[0].opaque;
    hx_arg_irrelevant(call, "delegate");
    hx_tensors operands = hx_arg_tensors(call, "operands");
    hx_value **in = (hx_value **)hx_call_alloc(call, (size_t)operands.count + opaque->result_count, sizeof *in);
    if (!in) return;
    for (int i = 0; i < operands.count; i++)
        in[i] = hx_cast(call->b, hx_tensor_read(call->b, operands.items[i]), operands.items[i]->dtype);
    hx_value **out = in + operands.count;
    int count = hx_emit_node(call->b, &(hx_node_spec){HX_OP_OPAQUE, in, operands.count, .opaque = opaque}, out);
    for (int i = 0; i < count; i++) hx_yield(call, out[i]);
}

const hx_rule hx_delegate_rules[] = {
    {"higher_order::executorch_call_delegate", call_delegate},
    {0},
};
