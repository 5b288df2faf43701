/* Learned ranges of 8-bit activations, as in LSQ+. Values whose encodings must agree share one range. */
#include "quantize/constants.h"
#include "quantize/qat/learned.h"
#include "quantize/sets.h"

#define LEVELS 255.0f

/* The values that share a range. It is stored under the id of their set's root. */
typedef struct group {
    bool is_kept, only_shrinks;
    hx_learned *range;
} group;

/* Whether the node multiplies by a number, and keeps the stored integers. */
static bool only_rescales(const hx_node *node) {
    const hx_value *x = node->in[0], *y = node->out[0];
    if (node->op != HX_OP_MUL || !hx_is_constant(node->in[1]) || hx_count(node->in[1]) != 1) return false;
    float multiplier;
    hx_dequantize_data(&node->in[1]->type, node->in[1]->data, &multiplier);
    return x->type.quant->zero_point == y->type.quant->zero_point &&
           fabsf(hx_scale_of(x) * multiplier / hx_scale_of(y) - 1) < 1e-4f;
}

static bool shares_encoding(const hx_node *node, int operand) {
    const hx_value *x = node->in[operand];
    if (!x->type.quant || !node->out[0]->type.quant) return false;
    if (hx_is_constant(x) && hx_rule_for(node) != HX_RULE_JOINS) return false;
    return hx_quant_equal(x->type.quant, node->out[0]->type.quant) ||
           (operand == 0 && node->input_count == 2 && node->in[1]->type.quant && only_rescales(node));
}

/* Indexes the PyTorch nodes that clamp to a bound other than zero. A zero stays where it is in any case. */
static bool index_clamps(const hx_graph *graph, hx_table *clamps) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (node->op != HX_OP_CLAMP || !(isnormal(node->attr.clamp.lowest) || isnormal(node->attr.clamp.highest)))
            continue;
        if (!hx_table_put_text(clamps, hx_node_source(node)->name, (void *)node)) return false;
    }
    return true;
}

static bool holds_clamp(const hx_table *clamps, const hx_node *node) {
    for (const hx_sources *each = node->sources; each; each = each->next)
        if (hx_table_get_text(clamps, each->source->name)) return true;
    return false;
}

static void join_groups(const hx_graph *graph, size_t *parents) {
    for (size_t i = 0; i < graph->value_count; i++) parents[i] = i;
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            if (shares_encoding(node, i)) hx_join_sets(parents, node->out[0]->id, node->in[i]->id);
    }
}

static void flag_groups(const hx_learning *learning, const hx_table *clamps, size_t first_kept_output, size_t *parents,
                        group *groups) {
    const hx_graph *graph = learning->graph;
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        const hx_node *node = value->producer;
        group *g = &groups[hx_find_root(parents, i)];
        if (hx_is_constant(value)) continue;
        g->is_kept |= !learning->varies[i] || !value->type.quant || value->type.quant->bits != 8 || node->opaque ||
                      hx_rule_for(node) == HX_RULE_FIXED || node->op == HX_OP_FLOOR || node->op == HX_OP_ROUND;
        g->only_shrinks |= node && (holds_clamp(clamps, node) || node->op == HX_OP_SOFTMAX);
    }
    /* An output's range has room to spare, for data that nobody has seen. */
    for (size_t i = first_kept_output; i < graph->output_count; i++) {
        const hx_value *value = graph->outputs[i];
        while (!value->type.quant && value->producer && value->producer->input_count) value = value->producer->in[0];
        groups[hx_find_root(parents, value->id)].is_kept = true;
    }
}

hx_status hx_find_learned_ranges(hx_learning *learning, const hx_graph *float_graph, size_t first_kept_output,
                                 hx_error *error) {
    const hx_graph *graph = learning->graph;
    group *groups = HX_NEW(&learning->arena, group, graph->value_count);
    size_t *parents = HX_NEW(&learning->arena, size_t, graph->value_count);
    hx_table clamps = {.arena = &learning->arena};
    learning->ranges = HX_NEW(&learning->arena, hx_learned *, graph->value_count);
    if (!groups || !parents || !learning->ranges || !index_clamps(float_graph, &clamps)) return hx_fail_memory(error);
    join_groups(graph, parents);
    flag_groups(learning, &clamps, first_kept_output, parents, groups);
    for (size_t i = 0; i < graph->value_count; i++) {
        group *g = &groups[hx_find_root(parents, i)];
        if (g->is_kept || g->range || !graph->values[i]->producer) continue;
        g->range = hx_add_learned(learning, HX_LEARNED_RANGE, graph->values[i], 2);
        if (!g->range) return hx_fail_memory(error);
        g->range->only_shrinks = g->only_shrinks;
    }
    for (size_t i = 0; i < graph->value_count; i++) learning->ranges[i] = groups[hx_find_root(parents, i)].range;
    return HX_OK;
}

/* The range's ends, in steps of its first encoding. */
static hx_range ends_of(const hx_learned *range) {
    float below = (float)range->source->type.quant->zero_point;
    return (hx_range){-below * expf(range->parameter.values[0]), (LEVELS - below) * expf(range->parameter.values[1])};
}

hx_affine hx_learned_affine(const hx_learned *range) {
    hx_range ends = ends_of(range);
    float scale = hx_range_span(ends) / LEVELS;
    return (hx_affine){scale, (int32_t)lrintf(-ends.lowest / scale)};
}

void hx_chain_range_gradient(const hx_learned *range, float *gradient) {
    hx_range ends = ends_of(range);
    float share_below = -ends.lowest / hx_range_span(ends), by_scale = gradient[0];
    float by_zero_point = gradient[1] * LEVELS * share_below * (1 - share_below);
    gradient[0] = by_scale * share_below + by_zero_point;
    gradient[1] = by_scale * (1 - share_below) - by_zero_point;
}
