/* How values are used. */
#include "backends/qnn/legalize/legalize.h"

bool hx_leaves_graph(const hx_graph *graph, const hx_value *value) {
    for (size_t i = 0; i < graph->output_count; i++)
        if (graph->outputs[i] == value) return true;
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].update == value) return true;
    return false;
}

bool hx_is_data_operand(const hx_node *node, int index) {
    switch (node->op) {
    case HX_OP_WHERE: return index != 0;
    case HX_OP_GATHER:
    case HX_OP_GATHER_ELEMENTS:
    case HX_OP_SCATTER:
    case HX_OP_SCATTER_ELEMENTS:
    case HX_OP_GRID_SAMPLE: return index != 1;
    default: return true;
    }
}
