#include "import/onnx/float_sums.h"

#include <string.h>

#include "import/onnx/ops/quantized.h"
#include "import/onnx/types.h"

static bool is_op(const hx_exported_node *node, const char *op) {
    return node->onnx && strcmp(node->source->op, op) == 0;
}

static bool casts_to_float(const hx_exported_node *node) {
    for (int i = 0; is_op(node, "Cast") && i < node->inputs.count; i++) {
        const hx_argument *to = &node->inputs.items[i];
        if (to->kind != HX_ARGUMENT_INT || strcmp(to->name, "to") != 0) continue;
        const hx_onnx_type *type = hx_onnx_type_of(to->integer);
        return type->is_supported && hx_dtype_is_float(type->dtype) && type->dtype != HX_F64;
    }
    return false;
}

/* `is_exact` is indexed by a value's id. It tells whether some use of the value needs all its bits. */
static void visit_graph(hx_exported_graph *graph, bool *is_exact);

static void mark_exact(hx_argument_list list, bool *is_exact) {
    for (const hx_argument *item = list.items; list.count-- > 0; item++) {
        if (item->kind == HX_ARGUMENT_VALUE) is_exact[item->value->id] = true;
        if (item->kind == HX_ARGUMENT_LIST) mark_exact(item->list, is_exact);
        if (item->kind == HX_ARGUMENT_GRAPH) visit_graph(item->graph, is_exact);
    }
}

static void visit_graph(hx_exported_graph *graph, bool *is_exact) {
    mark_exact(graph->outputs, is_exact);
    for (size_t n = graph->node_count; n-- > 0;) {
        hx_exported_node *node = &graph->nodes[n];
        const hx_argument *result = node->outputs.items;
        bool may_round = node->outputs.count == 1 && result->kind == HX_ARGUMENT_VALUE && !is_exact[result->value->id];
        if (may_round && is_op(node, "ConvInteger")) node->onnx = &hx_onnx_conv_integer_in_floats;
        if (!casts_to_float(node) && !(may_round && is_op(node, "Add"))) mark_exact(node->inputs, is_exact);
    }
}

void hx_onnx_allow_float_sums(hx_proto_reader *r, hx_exported *exported) {
    bool *is_exact = hx_proto_alloc(r, exported->value_count, sizeof *is_exact);
    if (is_exact) visit_graph(&exported->graph, is_exact);
}
