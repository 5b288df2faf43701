/* Gives each node its precision: the options' own, or that of the last pin that matches it. */
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "compilation/compilation.h"
#include "quantize/quantizer.h"

hx_status hx_parse_pin(const char *pin, size_t *out_pattern_length, hx_precision *out_precision, hx_error *error) {
    const char *equals = strrchr(pin, '=');
    for (hx_precision precision = HX_PRECISION_FP32; equals && precision <= HX_PRECISION_W4A16; precision++) {
        if (equals == pin || strcasecmp(equals + 1, hx_precision_text(precision)) != 0) continue;
        *out_pattern_length = (size_t)(equals - pin);
        *out_precision = precision;
        return HX_OK;
    }
    return hx_fail(error, HX_BAD_ARGUMENT,
                   "cannot read the pin '%s': write PATTERN=PRECISION, with w8a8, w8a16, w4a16, fp16 or fp32", pin);
}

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
        const char *text = q->options.pins.items[pin];
        size_t length = 0;
        hx_precision precision = HX_PRECISION_DEFAULT;
        HX_TRY(hx_parse_pin(text, &length, &precision, error));
        const char *pattern = hx_arena_text(&q->arena, text, length);
        const char *inside_pattern = pattern ? hx_arena_printf(&q->arena, "%s.*", pattern) : NULL;
        if (!inside_pattern) return hx_fail_memory(error);
        for (size_t i = 0; i < graph->node_count; i++) {
            if (!matches(graph->nodes[i], pattern, inside_pattern)) continue;
            q->plan[i] = precision;
            q->nodes[i].is_pinned = true;
            if (pin_used) pin_used[pin] = true;
        }
    }
    return HX_OK;
}
