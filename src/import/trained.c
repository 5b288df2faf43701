/* Finds the values that depend on a trainable parameter. */
#include "import/stages.h"

/* Extends importer->is_trained over the values built since the last call. Operands come first, so one pass is
 * enough. */
static void catch_up(hx_importer *importer) {
    hx_builder *b = &importer->builder;
    while (importer->is_trained.count < b->values.count && hx_builder_ok(b)) {
        const hx_value *value = b->values.items[importer->is_trained.count];
        const hx_node *node = value->producer;
        bool is_trained = value->role == HX_PARAMETER;
        bool passes = node && node->op != HX_OP_DETACH && hx_dtype_is_float(hx_real_dtype(&value->type));
        for (int i = 0; passes && i < node->input_count; i++) is_trained |= importer->is_trained.items[node->in[i]->id];
        if (!HX_PUSH(&b->scratch, &importer->is_trained, is_trained)) hx_builder_fail_memory(b);
    }
}

bool hx_takes_gradient(hx_importer *importer, hx_argument_list list) {
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].kind == HX_ARGUMENT_LIST && hx_takes_gradient(importer, list.items[i].list)) return true;
        hx_operand operand = hx_resolve(importer, &list.items[i]);
        if (operand.kind != HX_OPERAND_TENSOR) continue;
        const hx_value *value = hx_tensor_read(&importer->builder, operand.tensor);
        catch_up(importer);
        if (hx_builder_ok(&importer->builder) && importer->is_trained.items[value->id]) return true;
    }
    return false;
}
