/* Describes a call to a custom op for error messages. A .pt2 has no op schemas, so one is guessed from the
 * arguments. */

#include "import/stages.h"

static void append_value(const hx_importer *importer, const hx_argument *argument, hx_error *out) {
    hx_operand operand = hx_resolve(importer, argument);
    if (operand.kind == HX_OPERAND_TENSOR) {
        hx_error_append(out, "%s", hx_type_text(&(hx_type){operand.tensor->dtype, operand.tensor->shape}).text);
    } else if (argument->kind == HX_ARGUMENT_BOOL) {
        hx_error_append(out, argument->integer ? "True" : "False");
    } else if (operand.kind == HX_OPERAND_NUMBER && !operand.number.value) {
        hx_error_append(out, "%.15g", operand.number.real);
    } else if (argument->kind == HX_ARGUMENT_TEXT) {
        hx_error_append(out, "'%s'", argument->text);
    } else if (argument->kind == HX_ARGUMENT_DTYPE) {
        hx_error_append(out, "%s", hx_dtype_name(argument->dtype));
    } else if (argument->kind == HX_ARGUMENT_LIST) {
        hx_error_append(out, "[");
        for (int i = 0; i < argument->list.count; i++) {
            if (i > 0) hx_error_append(out, ", ");
            append_value(importer, &argument->list.items[i], out);
        }
        hx_error_append(out, "]");
    } else {
        hx_error_append(out, argument->kind == HX_ARGUMENT_NONE ? "None" : "?");
    }
}

void hx_append_call(hx_importer *importer, const hx_exported_node *node) {
    hx_error_append(&importer->error, ". It is called with (");
    for (int i = 0; i < node->inputs.count; i++) {
        hx_error_append(&importer->error, "%s%s=", i ? ", " : "", node->inputs.items[i].name);
        append_value(importer, &node->inputs.items[i], &importer->error);
    }
    hx_error_append(&importer->error, ")");
}

/* The schema type of an argument. None and an empty list do not show their type, so they give "Any". */
static const char *type_name(const hx_argument *argument) {
    switch (argument->kind) {
    case HX_ARGUMENT_VALUE: return argument->value->is_tensor ? "Tensor" : "SymInt";
    case HX_ARGUMENT_INT: return "int";
    case HX_ARGUMENT_REAL: return "float";
    case HX_ARGUMENT_BOOL: return "bool";
    case HX_ARGUMENT_TEXT: return "str";
    case HX_ARGUMENT_DTYPE: return "ScalarType";
    case HX_ARGUMENT_NONE: return "Any?";
    case HX_ARGUMENT_LIST: return argument->list.count ? type_name(argument->list.items) : "Any";
    default: return "Any";
    }
}

static void append_schema(const hx_exported_node *node, hx_error *out) {
    hx_error_append(out, "%s(", hx_op_name_of(node).text);
    for (int i = 0; i < node->inputs.count; i++) {
        const hx_argument *argument = &node->inputs.items[i];
        hx_error_append(out, "%s%s%s %s", i ? ", " : "", type_name(argument),
                        argument->kind == HX_ARGUMENT_LIST ? "[]" : "", argument->name);
    }
    int count = node->outputs.count == 1 && node->outputs.items->kind == HX_ARGUMENT_NONE ? 0 : node->outputs.count;
    hx_error_append(out, ") -> %s", count == 1 ? "" : "(");
    for (int i = 0; i < count; i++) hx_error_append(out, "%s%s", i ? ", " : "", type_name(&node->outputs.items[i]));
    if (count != 1) hx_error_append(out, ")");
}

void hx_refuse_undefined(hx_importer *importer, const hx_exported_node *node) {
    hx_short_text op = hx_op_name_of(node);
    hx_builder_fail(&importer->builder, HX_UNSUPPORTED, "this custom op has no definition: ");
    append_schema(node, &importer->error);
    hx_append_call(importer, node);
    hx_error_append(
        &importer->error,
        ". Define it in one of three ways:\n"
        "      --define-op %s=BODY.pt2: an exported module that computes it, on the NPU too\n"
        "      --plugin LIBRARY.so: a C kernel against hexcast/plugin.h, on the CPU\n"
        "      --op-package LIBRARY.so:PROVIDER --qnn-op %s=PACKAGE::TYPE: a QNN op package, with either of "
        "those as its reference",
        op.text, op.text);
}
