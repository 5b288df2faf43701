#include "ir/infer.h"

static hx_status verify_node(const hx_graph *graph, const hx_node *node, hx_error *error) {
    for (int i = 0; i < node->input_count; i++)
        if (!hx_graph_owns(graph, node->in[i]) || (node->in[i]->producer && node->in[i]->producer->id >= node->id))
            return hx_fail(error, HX_INTERNAL, "operand %d of %s is not defined before it", i, hx_op_name(node->op));
    hx_node_spec spec = hx_spec_of(node, node->in);
    hx_inferred inferred;
    HX_TRY(hx_infer(&spec, &inferred, error));
    for (int i = 0; i < node->output_count; i++) {
        const hx_value *result = node->out[i];
        if (inferred.count != node->output_count || !hx_graph_owns(graph, result) || result->producer != node ||
            result->result != i || !hx_type_equal(&result->type, hx_inferred_type(&spec, &inferred, i)))
            return hx_fail(error, HX_INTERNAL, "result %d of %s breaks its shape rule", i, hx_op_name(node->op));
    }
    return HX_OK;
}

static bool is_consistent(const hx_graph *graph) {
    bool good = true;
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        good &= value->id == i && (value->role == HX_COMPUTED) == (value->producer != NULL);
    }
    for (size_t i = 0; i < graph->node_count; i++) good &= graph->nodes[i]->id == i;
    for (size_t i = 0; i < graph->input_count; i++)
        good &= hx_graph_owns(graph, graph->inputs[i]) && graph->inputs[i]->role == HX_INPUT;
    for (size_t i = 0; i < graph->output_count; i++) good &= hx_graph_owns(graph, graph->outputs[i]);
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_value *value = graph->variables[i].value, *update = graph->variables[i].update;
        good &= hx_graph_owns(graph, value) && (value->role == HX_STATE || value->role == HX_PARAMETER);
        good &= !update || (hx_graph_owns(graph, update) && hx_type_equal(&update->type, &value->type));
    }
    return good;
}

hx_status hx_graph_verify(const hx_graph *graph, hx_error *error) {
    if (!is_consistent(graph)) return hx_fail(error, HX_INTERNAL, "a graph holds a value that is not its own");
    for (size_t i = 0; i < graph->node_count; i++) {
        hx_status status = verify_node(graph, graph->nodes[i], error);
        if (status == HX_OK) continue;
        hx_error_at_node(error, graph->nodes[i]);
        return status;
    }
    return HX_OK;
}
