/* Gives each node its precision: that of the last pin (PATTERN=PRECISION) that matches it, or else the default. */
#include "base/text.h"
#include "quantize/quantizer.h"

/* A pattern that matches a module matches everything inside it. */
static bool matches(const hx_node *node, const char *pattern, const char *inside_pattern) {
    const hx_source *source = hx_node_source(node);
    return hx_glob_match(pattern, source->name) || hx_glob_match(pattern, source->module) ||
           hx_glob_match(inside_pattern, source->module);
}

hx_status hx_follow_pins(hx_quantizer *q, bool *pin_used, hx_error *error) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->node_count; i++) q->plan[i] = q->options.precision;
    for (size_t pin = 0; pin < q->options.pins.count; pin++) {
        const char *pattern = q->options.pins.items[pin].pattern;
        const char *inside_pattern = hx_arena_printf(&q->arena, "%s.*", pattern);
        if (!inside_pattern) return hx_fail_memory(error);
        for (size_t i = 0; i < graph->node_count; i++) {
            if (!matches(graph->nodes[i], pattern, inside_pattern)) continue;
            q->plan[i] = q->options.pins.items[pin].precision;
            q->nodes[i].is_pinned = true;
            if (pin_used) pin_used[pin] = true;
        }
    }
    for (size_t i = 0; i < graph->node_count && q->options.weights_only; i++)
        if (graph->nodes[i]->op != HX_OP_LINEAR || !hx_is_weighted(graph->nodes[i]) ||
            q->plan[i] == HX_PRECISION_W16A16)
            q->plan[i] = HX_PRECISION_FP32;
    return HX_OK;
}
