/* Gives each node its precision: that of the last pin (PATTERN=PRECISION) that matches it, or else the default. */
#include <string.h>

#include "base/text.h"
#include "quantize/quantizer.h"

bool hx_pin_matches(const hx_source *source, const char *pattern, const char *inside_pattern) {
    return hx_glob_match(pattern, source->name) || hx_glob_match(pattern, source->module) ||
           hx_glob_match(inside_pattern, source->module) ||
           (strchr(pattern, '/') && hx_glob_match(inside_pattern, source->name));
}

const char *hx_inside_pattern(hx_arena *arena, const char *pattern) {
    const char *slash = strrchr(pattern, '/');
    return hx_arena_printf(arena, "%s%s*", pattern, !slash ? "." : slash[1] ? "/" : "");
}

size_t hx_next_module(const char *path, size_t length) {
    if (!path[length]) return 0;
    return length + 1 + strcspn(path + length + 1, strchr(path, '/') ? "/" : ".");
}

hx_status hx_follow_pins(hx_quantizer *q, bool *pin_used, hx_error *error) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->node_count; i++) q->plan[i] = q->options.precision;
    for (size_t pin = 0; pin < q->options.pins.count; pin++) {
        const char *pattern = q->options.pins.items[pin].pattern;
        const char *inside_pattern = hx_inside_pattern(&q->arena, pattern);
        if (!inside_pattern) return hx_fail_memory(error);
        for (size_t i = 0; i < graph->node_count; i++) {
            if (!hx_pin_matches(hx_node_source(graph->nodes[i]), pattern, inside_pattern)) continue;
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
