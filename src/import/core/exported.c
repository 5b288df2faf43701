#include "import/core/exported.h"

#include <stdio.h>
#include <string.h>

hx_short_text hx_op_name_of(const hx_exported_node *node) {
    hx_short_text name;
    const char *op = node->source->op;
    int space = (int)strcspn(op, ".");
    const char *rest = op + space + (op[space] == '.'), *overload = strchr(rest, '.');
    int length = (int)(overload && strcmp(overload, ".default") == 0 ? (size_t)(overload - rest) : strlen(rest));
    snprintf(name.text, sizeof name.text, "%.*s::%.*s", space, op, length, rest);
    return name;
}

bool hx_op_is_in_place(const char *op) {
    const char *dot = strchr(op, '.'), *name = dot ? dot + 1 : op;
    size_t length = strcspn(name, ".");
    if (strncmp(op, "_operator.", 10) == 0) return false;
    if (strncmp(name, "__", 2) == 0) return name[2] == 'i' && strncmp(name, "__invert__", 10) != 0;
    return length > 0 && name[length - 1] == '_';
}

static void mark_needed(hx_argument_list list) {
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].kind == HX_ARGUMENT_VALUE) list.items[i].value->needed = true;
        if (list.items[i].kind == HX_ARGUMENT_LIST) mark_needed(list.items[i].list);
    }
}

static bool updates_statistics(const char *op) { return strstr(op, "batch_norm") || strstr(op, "instance_norm"); }

static bool is_assertion(const char *op) {
    return strstr(op, "._assert_async.") || strstr(op, "._assert_scalar.") || strstr(op, ".sym_constrain_range");
}

/* Whether the node may be an `out=` call with several results. Those are passed as its last arguments, and are not
 * called `out`: for sort they are `values` and `indices`. */
static bool may_take_its_results(const hx_exported_node *node) {
    if (node->outputs.count < 2 || node->inputs.count <= node->outputs.count) return false;
    for (int i = node->inputs.count - node->outputs.count; i < node->inputs.count; i++)
        if (node->inputs.items[i].kind != HX_ARGUMENT_VALUE || !node->inputs.items[i].value->is_tensor) return false;
    return true;
}

/* Whether the node may have a side effect. Outside ATen the op's name does not show this, so most are assumed to. */
static bool has_effect(const hx_exported_node *node) {
    const char *op = node->source->op;
    if (node->is_onnx) return false;
    for (int i = 0; i < node->inputs.count; i++)
        if (strcmp(node->inputs.items[i].name, "out") == 0) return true;
    if (strncmp(op, "aten.", 5) == 0)
        return hx_op_is_in_place(op) || is_assertion(op) || updates_statistics(op) || may_take_its_results(node);
    return node->outputs.count == 0 || node->outputs.items[0].kind != HX_ARGUMENT_VALUE ||
           node->outputs.items[0].value->is_tensor;
}

void hx_find_needed(hx_exported_graph *graph) {
    mark_needed(graph->outputs);
    for (size_t i = graph->node_count; i-- > 0;) {
        hx_exported_node *node = &graph->nodes[i];
        node->needed = has_effect(node);
        for (int j = 0; j < node->outputs.count; j++)
            node->needed |= node->outputs.items[j].kind == HX_ARGUMENT_VALUE && node->outputs.items[j].value->needed;
        if (node->needed) mark_needed(node->inputs);
    }
}
