#include "ir/flat_graph.h"

static hx_flat_value *new_value(hx_arena *arena, hx_flat_graph *flat, const hx_value *value,
                                const hx_flat_node *producer) {
    return hx_arena_copy(arena, &(hx_flat_value){flat->value_count++, value, producer}, 1, sizeof(hx_flat_value));
}

static hx_flat_value **add_graph(hx_arena *arena, hx_flat_graph *flat, const hx_graph *graph,
                                 hx_flat_value *const *operands);

/* `values` is indexed by the value ids of the node's graph. The node's results are stored in it. */
static bool add_node(hx_arena *arena, hx_flat_graph *flat, const hx_node *node, hx_flat_value **values) {
    hx_flat_node *copy = HX_NEW(arena, hx_flat_node, 1);
    hx_flat_value **in = HX_NEW(arena, hx_flat_value *, (size_t)(node->input_count + node->output_count));
    if (!copy || !in) return false;
    *copy = (hx_flat_node){node, node->input_count, in, in + node->input_count};
    for (int i = 0; i < node->input_count; i++) in[i] = values[node->in[i]->id];

    const hx_graph *body = node->opaque ? node->opaque->body : NULL;
    hx_flat_value **inner = body ? add_graph(arena, flat, body, in) : NULL;
    if (body ? !inner : !HX_PUSH(arena, &flat->nodes, copy)) return false;
    for (int k = 0; k < node->output_count; k++) {
        copy->out[k] = body ? inner[body->outputs[k]->id] : new_value(arena, flat, node->out[k], copy);
        if (!(values[node->out[k]->id] = copy->out[k])) return false;
    }
    return true;
}

/* Returns the graph's flat values, indexed by value id. If `operands` is given, they replace the graph's inputs. */
static hx_flat_value **add_graph(hx_arena *arena, hx_flat_graph *flat, const hx_graph *graph,
                                 hx_flat_value *const *operands) {
    hx_flat_value **values = HX_NEW(arena, hx_flat_value *, graph->value_count);
    if (!values) return NULL;
    for (size_t i = 0; operands && i < graph->input_count; i++) values[graph->inputs[i]->id] = operands[i];
    for (size_t id = 0; id < graph->value_count; id++) {
        if (values[id] || graph->values[id]->producer) continue;
        if (!(values[id] = new_value(arena, flat, graph->values[id], NULL))) return NULL;
    }
    for (size_t n = 0; n < graph->node_count; n++)
        if (!add_node(arena, flat, graph->nodes[n], values)) return NULL;
    return values;
}

bool hx_flatten_graph(hx_arena *arena, const hx_graph *graph, hx_flat_graph *out) {
    *out = (hx_flat_graph){0};
    out->values = add_graph(arena, out, graph, NULL);
    return out->values != NULL;
}
