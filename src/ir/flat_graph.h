/* A read-only view of a graph in which each opaque node that has a body is replaced by the nodes of that body. Unlike
 * hx_inline_bodies it builds nothing in the graph's hx_ir, so it suits a loaded program that threads share. */
#ifndef HX_IR_FLAT_GRAPH_H
#define HX_IR_FLAT_GRAPH_H

#include "ir/graph.h"

typedef struct hx_flat_node hx_flat_node;

/* One tensor. An opaque node's operand and the matching input of its body share one hx_flat_value. */
typedef struct hx_flat_value {
    size_t id;
    const hx_value *value;
    const hx_flat_node *producer; /* NULL for an input, a constant or a variable */
} hx_flat_value;

struct hx_flat_node {
    const hx_node *node;
    int input_count;
    hx_flat_value **in, **out;
};

typedef struct hx_flat_graph {
    HX_LIST(hx_flat_node *) nodes; /* in an order in which they can run */
    size_t value_count;
    hx_flat_value **values; /* by the ids of the original graph */
} hx_flat_graph;

/* False when out of memory. */
bool hx_flatten_graph(hx_arena *arena, const hx_graph *graph, hx_flat_graph *out);

#endif
