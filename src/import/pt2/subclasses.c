#include "import/pt2/subclasses.h"

#include <string.h>

/* What is known about a name in the graph. */
typedef struct holder {
    hx_exported_port weight; /* its `target` is NULL unless the name stands for a weight or a part */
    bool is_opened;          /* a part was taken out of it */
} holder;

typedef struct lifter {
    hx_arena *arena, *lasting;
    holder *holders; /* by hx_declared.id */
    HX_LIST(hx_argument) inputs;
    HX_LIST(hx_exported_port) ports;
    bool has_memory;
} lifter;

static holder *weight_in(const lifter *l, const hx_argument *argument) {
    holder *found = argument->kind == HX_ARGUMENT_VALUE ? &l->holders[argument->value->id] : NULL;
    return found && found->weight.target ? found : NULL;
}

static void add_input(lifter *l, hx_argument input, hx_exported_port port) {
    l->has_memory &= HX_PUSH(l->arena, &l->inputs, input) && HX_PUSH(l->arena, &l->ports, port);
    bool is_weight = port.kind == HX_PORT_PARAMETER || port.kind == HX_PORT_BUFFER || port.kind == HX_PORT_CONSTANT;
    if (is_weight && input.kind == HX_ARGUMENT_VALUE) l->holders[input.value->id].weight = port;
}

/* Returns whether the node takes a part out of a weight. If so, its result has become an input. */
static bool lift_part(lifter *l, const hx_exported_node *node) {
    if (strcmp(node->source->op, "export.access_subclass_inner_tensor.default") != 0 || node->inputs.count != 2 ||
        node->inputs.items[1].kind != HX_ARGUMENT_TEXT || node->outputs.count != 1)
        return false;
    holder *whole = weight_in(l, &node->inputs.items[0]);
    if (!whole) return false;
    const char *name = hx_arena_printf(l->lasting, "%.900s.%.100s", whole->weight.target, node->inputs.items[1].text);
    l->has_memory &= name != NULL;
    whole->is_opened = true;
    node->inputs.items[0].value->needed = false;
    add_input(l, node->outputs.items[0], (hx_exported_port){whole->weight.kind, name});
    return true;
}

static void lift_parts(lifter *l, hx_exported_graph *graph);

/* A subgraph's inputs are the node's last arguments, or the items of its last argument. */
static void lift_from_subgraphs(lifter *l, const hx_exported_node *node) {
    for (int g = 0; g < node->inputs.count; g++) {
        if (node->inputs.items[g].kind != HX_ARGUMENT_GRAPH) continue;
        hx_exported_graph *graph = node->inputs.items[g].graph;
        const hx_argument *last = &node->inputs.items[node->inputs.count - 1];
        hx_argument_list given = last->kind == HX_ARGUMENT_LIST ? last->list : node->inputs;
        int count = HX_MIN(given.count, graph->inputs.count);
        hx_argument *outer = given.items + given.count - count;
        hx_argument *inner = graph->inputs.items + graph->inputs.count - count;
        for (int i = 0; i < count; i++)
            if (weight_in(l, &outer[i]) && inner[i].kind == HX_ARGUMENT_VALUE)
                l->holders[inner[i].value->id].weight = weight_in(l, &outer[i])->weight;
        lift_parts(l, graph);
        for (int i = 0; i < count; i++)
            if (weight_in(l, &outer[i]) && weight_in(l, &inner[i]) && weight_in(l, &inner[i])->is_opened) {
                weight_in(l, &outer[i])->is_opened = true;
                outer[i].value->needed = false;
            }
    }
}

/* An opened weight has no contents of its own to pass to a subgraph. */
static void drop_opened(const lifter *l, hx_argument_list list) {
    for (int i = 0; i < list.count; i++) {
        if (list.items[i].kind == HX_ARGUMENT_LIST) drop_opened(l, list.items[i].list);
        if (weight_in(l, &list.items[i]) && weight_in(l, &list.items[i])->is_opened)
            list.items[i].kind = HX_ARGUMENT_NONE;
    }
}

static void lift_parts(lifter *l, hx_exported_graph *graph) {
    size_t kept = 0;
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_exported_node *node = &graph->nodes[n];
        if (lift_part(l, node)) continue;
        lift_from_subgraphs(l, node);
        for (int i = 0; i < node->inputs.count; i++) {
            if (node->inputs.items[i].kind != HX_ARGUMENT_GRAPH) continue;
            drop_opened(l, node->inputs);
            drop_opened(l, node->inputs.items[i].graph->inputs);
        }
        graph->nodes[kept++] = *node;
    }
    graph->node_count = kept;
    hx_find_needed(graph);
}

hx_status hx_lift_subclass_parts(hx_arena *arena, hx_arena *lasting, hx_exported *exported, hx_error *error) {
    lifter l = {arena, lasting, HX_NEW(arena, holder, exported->value_count), .has_memory = true};
    if (!l.holders) return hx_fail_memory(error);
    for (int i = 0; i < exported->graph.inputs.count; i++)
        add_input(&l, exported->graph.inputs.items[i], exported->inputs[i]);
    lift_parts(&l, &exported->graph);
    if (!l.has_memory) return hx_fail_memory(error);
    exported->graph.inputs = (hx_argument_list){l.inputs.items, (int)l.inputs.count};
    exported->inputs = l.ports.items;
    return HX_OK;
}
