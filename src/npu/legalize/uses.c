/* Queries about how a graph's values are produced and used, which the legalizer's steps and the guard share. */
#include "npu/legalize/ranges.h"

/* The largest angle for sin and cos. From 64 up to here, float16 has steps of 1/16 radian. */
#define LARGEST_ANGLE 128.0f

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

static bool is_rounded(const hx_value *value) {
    return hx_made_by(value, HX_OP_FLOOR) || hx_made_by(value, HX_OP_ROUND);
}

float hx_half_limit(const hx_node *node, int index) {
    const hx_node *product = node->op == HX_OP_SUB ? hx_made_by(node->in[1], HX_OP_MUL) : NULL;
    hx_dtype result = hx_real_dtype(&node->out[0]->type);
    switch (node->op) {
    case HX_OP_SIN:
    case HX_OP_COS: return LARGEST_ANGLE;
    case HX_OP_DIV: return index == 1 ? HX_LARGE : HX_F16_MAX;
    case HX_OP_REM: return HX_LARGEST_WHOLE_HALF;
    case HX_OP_CAST: return hx_dtype_is_float(result) || result == HX_BOOL ? HX_F16_MAX : HX_LARGEST_WHOLE_HALF;
    default: {
        /* A SUB of the pattern x - round(x / y) * y is a hand-written remainder, and has the same limit as REM. */
        bool is_remainder = product && (is_rounded(product->in[0]) || is_rounded(product->in[1]));
        return is_remainder ? HX_LARGEST_WHOLE_HALF : HX_F16_MAX;
    }
    }
}

const hx_node *hx_quotient_for_sign(const hx_node *comparison) {
    double number = 1;
    if (comparison->op != HX_OP_LT || !hx_as_scalar(comparison->in[1], &number) || number != 0) return NULL;
    const hx_node *quotient = hx_made_by(comparison->in[0], HX_OP_DIV);
    return quotient && quotient->out[0]->use_count == 1 && hx_is_constant(quotient->in[0]) ? quotient : NULL;
}

bool *hx_find_layer_results(hx_arena *arena, const hx_graph *graph) {
    bool *follows_layer = HX_NEW(arena, bool, graph->value_count);
    for (size_t n = 0; follows_layer && n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        bool follows = node->opaque || hx_node_macs(node) > 0;
        for (int i = 0; i < node->input_count; i++) follows |= follows_layer[node->in[i]->id];
        for (int i = 0; i < node->output_count; i++) follows_layer[node->out[i]->id] = follows;
    }
    return follows_layer;
}
