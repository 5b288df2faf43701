#include "import/onnx/ops/float_op.h"

#include <string.h>

#include "import/onnx/ops/families.h"
#include "import/stages.h"

/* Searches the families that have a float op for which there is a quantized one. */
static const hx_onnx_op *find_op(const char *name) {
    static const hx_onnx_op *const tables[] = {hx_onnx_activation_ops,      hx_onnx_elementwise_ops,
                                               hx_onnx_fused_attention_ops, hx_onnx_products_ops,
                                               hx_onnx_reduction_ops,       hx_onnx_windows_ops};
    for (size_t i = 0; i < HX_COUNT(tables); i++)
        for (const hx_onnx_op *op = tables[i]; op->name; op++)
            if (hx_matches_one(op->name, name)) return op;
    return NULL;
}

hx_value *hx_onnx_call(hx_call *call, const char *name, int opset, hx_value *const *operands, int count) {
    hx_builder *b = call->b;
    const hx_exported_node *outer = call->state->node;
    hx_argument *arguments = hx_call_alloc(call, (size_t)(count + outer->inputs.count), sizeof *arguments);
    hx_declared *names = hx_call_alloc(call, (size_t)count + 1, sizeof *names);
    hx_operand *bound = hx_call_alloc(call, (size_t)count, sizeof *bound);
    const hx_onnx_op *op = find_op(name);
    if (!op) return hx_refuse(call, "hexcast has no translation for %s", name);
    if (!hx_ok(call)) return &b->poison;
    names[count] =
        (hx_declared){.name = name, .is_tensor = true, .needed = true, .infers_shape = true, .infers_dtype = true};
    hx_argument result = {"", HX_ARGUMENT_VALUE, .value = &names[count]};
    hx_exported_node node = {outer->source,   {arguments}, {&result, 1},  true,
                             .is_onnx = true, .onnx = op,  .opset = opset};
    const char *inputs = op->inputs;
    for (int i = 0; i < count; i++, inputs += strcspn(inputs, " "), inputs += *inputs == ' ') {
        if (!operands[i]) continue;
        const char *input = hx_arena_text(&b->scratch, inputs, strcspn(inputs, " "));
        if (!input) return hx_builder_fail_memory(b);
        bound[i] = (hx_operand){HX_OPERAND_TENSOR, hx_tensor_create(b, operands[i], operands[i]->type.dtype)};
        names[i] = (hx_declared){.name = input, .is_tensor = true, .bound = &bound[i]};
        arguments[node.inputs.count++] = (hx_argument){input, HX_ARGUMENT_VALUE, .value = &names[i]};
    }
    for (int i = 0; i < outer->inputs.count; i++) {
        if (call->state->consumed[i] || outer->inputs.items[i].kind == HX_ARGUMENT_NONE) continue;
        arguments[node.inputs.count++] = outer->inputs.items[i];
        call->state->consumed[i] = true;
    }
    const hx_operand *results = hx_ok(call) ? hx_lower_within(call, &node) : NULL;
    return results && results->tensor ? hx_tensor_read(b, results->tensor) : hx_refuse(call, "it has no result");
}
