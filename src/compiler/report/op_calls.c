#include <string.h>

#include "compiler/report/report.h"
#include "import/pt2/archive.h"

static json_object *describe_tensor(const hx_declared *tensor) {
    json_object *entry = json_object_new_object();
    json_object *shape = hx_json_array(entry, "shape"), *dynamic_axes = hx_json_array(entry, "dynamic_axes");
    hx_json_put_text(entry, "dtype", hx_dtype_name(tensor->dtype));
    hx_json_put_bool(entry, "complex", tensor->is_complex);
    for (int axis = 0; axis < tensor->rank; axis++) {
        hx_json_push(shape, json_object_new_int64(tensor->sizes[axis].number));
        if (tensor->sizes[axis].expression) hx_json_push(dynamic_axes, json_object_new_int(axis));
    }
    return entry;
}

static json_object *describe_argument(const hx_argument *argument) {
    json_object *entry;
    int64_t bits;
    switch (argument->kind) {
    case HX_ARGUMENT_VALUE:
        return argument->value->is_tensor ? describe_tensor(argument->value)
                                          : json_object_new_int64(argument->value->number.number);
    case HX_ARGUMENT_INT: return json_object_new_int64(argument->integer);
    case HX_ARGUMENT_BOOL: return json_object_new_boolean(argument->integer != 0);
    case HX_ARGUMENT_TEXT: return json_object_new_string(argument->text);
    case HX_ARGUMENT_LIST:
        entry = json_object_new_array();
        for (int i = 0; i < argument->list.count; i++) hx_json_push(entry, describe_argument(&argument->list.items[i]));
        return entry;
    default: break;
    }
    entry = json_object_new_object();
    if (argument->kind == HX_ARGUMENT_DTYPE) hx_json_put_text(entry, "dtype", hx_dtype_name(argument->dtype));
    if (argument->kind == HX_ARGUMENT_REAL) {
        memcpy(&bits, &argument->real, sizeof bits);
        hx_json_put_int(entry, "float_bits", bits);
    }
    return entry;
}

static void describe_call(const hx_exported_node *node, json_object *call) {
    hx_json_put_text(call, "op", hx_op_name_of(node).text);
    json_object *arguments = hx_json_put(call, "arguments", json_object_new_object());
    for (int i = 0; i < node->inputs.count; i++) {
        const hx_argument *argument = &node->inputs.items[i];
        if (argument->kind != HX_ARGUMENT_PLACEMENT)
            hx_json_put(arguments, argument->name, describe_argument(argument));
    }
}

static void list_calls(const hx_exported_graph *graph, const char *op, json_object *calls) {
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_exported_node *node = &graph->nodes[n];
        if (hx_names_op(op, hx_op_name_of(node).text))
            describe_call(node, hx_json_push(calls, json_object_new_object()));
        for (int i = 0; i < node->inputs.count; i++)
            if (node->inputs.items[i].kind == HX_ARGUMENT_GRAPH) list_calls(node->inputs.items[i].graph, op, calls);
    }
}

hx_status hx_report_op_calls(hx_arena *arena, hx_blob *file, const char *op, json_object *report, hx_error *error) {
    hx_archive archive;
    hx_status status = hx_archive_open(file, arena, &archive, error);
    if (status == HX_OK) list_calls(&archive.exported.graph, op, hx_json_array(report, "calls"));
    hx_archive_close(&archive);
    return status;
}
