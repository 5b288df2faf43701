/* The NPU cannot produce a result whose length depends on the data, so a mask or NMS runs on the CPU. Later nodes are
 * too cheap to move back, and stay there. Only a layer, as in a two-stage detector, returns to the NPU. */
#include "passes/postprocessing.h"

#include "passes/float32.h"

static const char *const SELECTS = "how much it selects depends on the data, which QNN's graphs cannot express";
static const char *const FOLLOWS = "it works on the results of a mask or NMS, which are on the CPU";
/* Batched NMS adds an offset of thousands of pixels for each class, which leaves float16 no digits for the boxes. */
static const char *const PREPARES = "it serves only a mask or NMS, whose comparisons need float32";

static bool is_network(const hx_node *node) {
    return node->op == HX_OP_CONV || node->op == HX_OP_CONV_TRANSPOSE || node->op == HX_OP_LINEAR ||
           node->op == HX_OP_ATTENTION || node->opaque;
}

typedef struct node_marks {
    bool feeds_network; /* a layer depends on its result */
    bool is_selected;   /* it holds what a mask or NMS selected */
} node_marks;

static bool is_selected(const hx_value *value, const node_marks *marks) {
    return value->producer && marks[value->producer->id].is_selected;
}

/* Whether the node writes selected entries back into a whole tensor, as `y[mask] = f(x[mask])` does, in the middle of
 * a network. What follows is then no longer post-processing. */
static bool rejoins_network(const hx_node *node, const node_marks *marks) {
    return node->op == HX_OP_SCATTER && marks[node->id].feeds_network && !is_selected(node->in[0], marks);
}

/* Fills in `reasons`. `deciding_uses` starts as zeros, and counts each value's uses that only feed a mask or NMS. */
static bool find_postprocessing(const hx_graph *graph, const char **reasons, node_marks *marks, size_t *deciding_uses) {
    for (size_t n = graph->node_count; n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count && (is_network(node) || marks[n].feeds_network); i++)
            if (node->in[i]->producer) marks[node->in[i]->producer->id].feeds_network = true;
    }
    bool found = false;
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count && !is_network(node); i++)
            if (is_selected(node->in[i], marks)) reasons[n] = FOLLOWS;
        if (hx_op_has(node->op, HX_SELECTS)) reasons[n] = SELECTS;
        marks[n].is_selected = reasons[n] && !rejoins_network(node, marks);
        found |= reasons[n] != NULL;
    }
    for (size_t n = graph->node_count; found && n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        /* A node that shrinks its operand stays on the NPU, so that less data crosses to the CPU. */
        bool decides = !is_network(node) && hx_node_macs(node) == 0 &&
                       (hx_count(node->in[0]) <= hx_count(node->out[0]) || hx_count(node->out[0]) == 1);
        for (int i = 0; i < node->output_count; i++)
            decides &= deciding_uses[node->out[i]->id] == node->out[i]->use_count;
        if (decides && !reasons[n]) reasons[n] = PREPARES;
        for (int i = 0; (decides || reasons[n] == SELECTS) && i < node->input_count; i++)
            deciding_uses[node->in[i]->id]++;
    }
    return found;
}

hx_status hx_keep_postprocessing(hx_graph **graph, hx_error *error) {
    hx_arena arena = {.host = hx_graph_host(*graph)};
    const char **reasons = HX_NEW(&arena, const char *, (*graph)->node_count);
    size_t *deciding_uses = HX_NEW(&arena, size_t, (*graph)->value_count);
    node_marks *marks = HX_NEW(&arena, node_marks, (*graph)->node_count);
    hx_status status = reasons && marks && deciding_uses ? HX_OK : hx_fail_memory(error);
    if (status == HX_OK && find_postprocessing(*graph, reasons, marks, deciding_uses))
        status = hx_keep_in_float32(graph, reasons, error);
    hx_arena_free(&arena);
    return status;
}
