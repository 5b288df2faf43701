#include "ir/cache.h"

/* Searches stop after this many nodes, which keeps them linear. Real models have fewer between a cache and its use. */
#define MOST_STEPS 16

static bool is_scatter(const hx_node *node) {
    return node && (node->op == HX_OP_SCATTER || node->op == HX_OP_SCATTER_ELEMENTS);
}

static const hx_value *before_casts(const hx_value *value) {
    while (hx_made_by(value, HX_OP_CAST)) value = value->producer->in[0];
    return value;
}

/* False if the casts around a scatter convert between float and integer, which would alter the unwritten positions. */
static bool only_carries(const hx_value *value, const hx_value *state) {
    return hx_is_float_or_quantized(value) == hx_is_float_or_quantized(state);
}

const hx_node *hx_cache_write(const hx_variable *variable) {
    if (!variable->update || variable->value->role != HX_STATE) return NULL;
    const hx_node *node = before_casts(variable->update)->producer;
    if (!is_scatter(node) || node->attr.index.combine != HX_COMBINE_SET) return NULL;
    return before_casts(node->in[0]) == variable->value && only_carries(node->out[0], variable->value) ? node : NULL;
}

const hx_node *hx_first_cache_write(const hx_graph *graph) {
    const hx_node *write = NULL;
    for (size_t i = 0; i < graph->variable_count && !write; i++) write = hx_cache_write(&graph->variables[i]);
    return write;
}

static bool shows_operand(const hx_node *node) {
    return node && (node->op == HX_OP_CAST || (hx_op_has(node->op, HX_MOVES) && node->input_count == 1));
}

bool hx_writes_stored_rows(const hx_node *node) {
    const hx_quant *quant = node->out[0]->type.quant;
    return is_scatter(node) && node->attr.index.combine == HX_COMBINE_SET && quant && quant->axis < 0 &&
           hx_quant_equal(node->in[0]->type.quant, quant) && hx_quant_equal(node->in[2]->type.quant, quant);
}

bool hx_scatters_into_state(const hx_node *node) {
    if (!is_scatter(node)) return false;
    const hx_value *value = node->in[0];
    for (int step = 0; step < MOST_STEPS && (shows_operand(value->producer) || is_scatter(value->producer)); step++)
        value = value->producer->in[0];
    return value->role == HX_STATE;
}

bool hx_shows_cache(const hx_value *value) {
    for (int step = 0; step < MOST_STEPS && shows_operand(value->producer); step++) value = value->producer->in[0];
    return hx_scatters_into_state(value->producer);
}
