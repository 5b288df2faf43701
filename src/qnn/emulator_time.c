#include "qnn/emulator_time.h"

#include <math.h>

/* Fitted to the model zoo in fp16, with QAIRT 2.51 on AMD Zen 3. Those models take 0.5 to 2 times the estimate. */
#define NODE_S 1e-3
#define MAC_S 1.3e-9
#define PLAIN_ELEMENT_S 2e-8
#define CURVE_ELEMENT_S 3e-6

#define LEAST_LIMIT_S 3.0
#define LIMIT_FACTOR 10.0

static bool is_plain(const hx_node *node) {
    hx_op op = node->op;
    return hx_op_has(op, HX_MOVES | HX_REDUCES) || hx_node_macs(node) > 0 || op == HX_OP_ADD || op == HX_OP_SUB ||
           op == HX_OP_MUL || op == HX_OP_MIN || op == HX_OP_MAX || op == HX_OP_CLAMP || op == HX_OP_CAST ||
           op == HX_OP_WHERE || op == HX_OP_HARDSWISH || op == HX_OP_PRELU || op == HX_OP_MAX_POOL ||
           op == HX_OP_AVG_POOL || op == HX_OP_LAYER_NORM || op == HX_OP_RMS_NORM || op == HX_OP_RESIZE;
}

/* HTP stores the last three axes in tiles of 8 x 8 x 32, and works on whole tiles. */
static double tile_waste(const hx_value *value) {
    double waste = 1;
    for (int axis = -1; axis >= -HX_MIN(hx_rank(value), 3); axis--) {
        double length = fmax((double)hx_dim(value, axis), 1), tile = axis == -1 ? 32 : 8;
        waste *= ceil(length / tile) * tile / length;
    }
    return waste;
}

double hx_emulator_seconds(const hx_node *node) {
    const hx_graph *body = hx_partition_body(node);
    double seconds = 0;
    for (size_t i = 0; body && i < body->node_count; i++) seconds += hx_emulator_seconds(body->nodes[i]);
    if (body) return seconds;

    double elements = (double)hx_count(node->out[0]);
    if (node->input_count && !hx_is_constant(node->in[0])) elements = fmax(elements, (double)hx_count(node->in[0]));
    seconds = NODE_S + MAC_S * hx_node_macs(node) + elements * (is_plain(node) ? PLAIN_ELEMENT_S : CURVE_ELEMENT_S);
    if (node->op != HX_OP_ATTENTION) return seconds;
    double scores = (double)(hx_shape_span(&node->in[0]->type.shape, 0, 3) * hx_dim(node->in[1], 2));
    return seconds + scores * CURVE_ELEMENT_S / 2;
}

double hx_emulator_limit_s(const hx_graph *body) {
    double seconds = 0;
    for (size_t i = 0; i < body->node_count; i++) {
        const hx_node *node = body->nodes[i];
        double waste = fmax(tile_waste(node->out[0]), node->input_count ? tile_waste(node->in[0]) : 1);
        seconds += NODE_S + (hx_emulator_seconds(node) - NODE_S) * waste;
    }
    return ceil(LEAST_LIMIT_S + LIMIT_FACTOR * seconds);
}
