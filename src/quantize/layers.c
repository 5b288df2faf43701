#include "quantize/layers.h"

/* The cost of writing one element, in multiply-accumulates. It is a guess, for the nodes that have no products. */
#define MACS_PER_ELEMENT 32

static double node_work(const hx_node *node) {
    if (node->op == HX_OP_RESHAPE || node->op == HX_OP_OPAQUE || !hx_is_float32(node->out[0])) return 0;
    return hx_node_macs(node) + MACS_PER_ELEMENT * (double)hx_count(node->out[0]);
}

/* Bytes per activation times bytes per weight. Float counts as float16. */
static double cost_factor(hx_precision precision, bool has_weight) {
    int bits = hx_activation_bits(precision);
    int weight_bits = !has_weight ? 8 : precision == HX_PRECISION_W16A16 ? 16 : hx_weight_bits(precision);
    return bits ? bits * weight_bits / 64.0 : 4;
}

double hx_layer_cost(const hx_layer *layer, hx_precision precision) {
    return layer->weighted_work * cost_factor(precision, true) + layer->other_work * cost_factor(precision, false);
}

double hx_relative_cost(const hx_quantizer *q) {
    double cost = 0, least = 0;
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (q->nodes[i].float_reason) continue;
        cost += node_work(node) * cost_factor(q->plan[i], hx_is_weighted(node));
        least += node_work(node);
    }
    return least > 0 ? cost / least : 1;
}

static hx_layer *layer_that_makes(const hx_layers *layers, const hx_value *value) {
    return value->producer && hx_is_float32(value) ? hx_layer_of(layers, hx_node_source(value->producer)) : NULL;
}

/* A cheap node, such as an activation function, belongs to the layer of its most recently computed operand. This
 * returns that layer, or NULL if the node starts a new one. */
static hx_layer *continued_layer(const hx_layers *layers, const hx_node *node, hx_precision precision) {
    if (hx_node_macs(node) > 0 || hx_op_is_norm(node->op)) return NULL;
    const hx_value *latest = NULL;
    int computed = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->in[i]->producer || !hx_is_float32(node->in[i])) continue;
        computed++;
        if (!latest || node->in[i]->id > latest->id) latest = node->in[i];
    }
    bool is_residual = node->op == HX_OP_ADD && computed == 2 && hx_count(node->in[0]) == hx_count(node->in[1]);
    hx_layer *layer = latest && !is_residual ? layer_that_makes(layers, latest) : NULL;
    return layer && layer->start == precision ? layer : NULL;
}

static bool add_reader(hx_arena *arena, hx_layer *layer, hx_layer *reader) {
    if (!layer || layer == reader) return true;
    for (size_t i = 0; i < layer->readers.count; i++)
        if (layer->readers.items[i] == reader) return true;
    return HX_PUSH(arena, &layer->readers, reader);
}

static bool add_node(hx_arena *arena, hx_layers *layers, const hx_node *node, hx_precision precision) {
    hx_layer *layer = hx_layer_of(layers, hx_node_source(node));
    if (!layer) layer = continued_layer(layers, node, precision);
    if (!layer) {
        layer = hx_arena_copy(arena, &(hx_layer){layers->all.count, precision}, 1, sizeof *layer);
        if (!layer || !HX_PUSH(arena, &layers->all, layer)) return false;
    }
    *(hx_is_weighted(node) ? &layer->weighted_work : &layer->other_work) += node_work(node);
    for (int i = 0; i < node->input_count; i++)
        if (!add_reader(arena, layer_that_makes(layers, node->in[i]), layer)) return false;
    return hx_table_put_text(&layers->by_name, hx_node_source(node)->name, layer);
}

/* Whether a pin would change how the node is computed. */
static bool has_precision(const hx_quantizer *q, const hx_node *node) {
    bool stays_float = q->nodes[node->id].float_reason || (q->options.weights_only && !hx_is_weighted(node));
    return !stays_float && hx_touches_floats(node);
}

hx_status hx_cut_into_layers(hx_arena *arena, const hx_quantizer *methods, size_t count, bool takes_pinned,
                             hx_layers *out, hx_error *error) {
    *out = (hx_layers){.by_name.arena = arena};
    for (const hx_quantizer *q = methods; q < methods + count; q++) {
        for (size_t i = 0; i < q->graph->node_count; i++) {
            const hx_node *node = q->graph->nodes[i];
            if (!has_precision(q, node) || !hx_activation_bits(q->plan[i]) || !*hx_node_source(node)->name) continue;
            if ((takes_pinned || !q->nodes[i].is_pinned) && !add_node(arena, out, node, q->plan[i]))
                return hx_fail_memory(error);
        }
    }
    return HX_OK;
}

typedef struct pin_writer {
    hx_arena *arena;
    const hx_quantizer *methods;
    size_t method_count;
    const hx_layers *layers;
    const hx_precision *precisions;
    hx_table written, refused; /* patterns */
    HX_LIST(const char *) pins;
} pin_writer;

static bool matches_only(const pin_writer *w, const char *pattern, const char *inside, hx_precision precision) {
    for (const hx_quantizer *q = w->methods; q < w->methods + w->method_count; q++) {
        for (size_t i = 0; i < q->graph->node_count; i++) {
            const hx_source *source = hx_node_source(q->graph->nodes[i]);
            if (!has_precision(q, q->graph->nodes[i]) || !hx_pin_matches(source, pattern, inside)) continue;
            const hx_layer *layer = hx_layer_of(w->layers, source);
            if (!layer || w->precisions[layer->index] != precision) return false;
        }
    }
    return true;
}

static bool write_pin(pin_writer *w, const char *pattern, hx_precision precision) {
    if (hx_table_get_text(&w->written, pattern)) return true;
    const char *pin = hx_arena_printf(w->arena, "%s=%s", pattern, hx_precision_text(precision));
    return pin && HX_PUSH(w->arena, &w->pins, pin) && hx_table_put_text(&w->written, pattern, w);
}

/* Tries each module around the node, from the outermost in. */
static bool pin_node(pin_writer *w, const hx_source *source, hx_precision precision) {
    const char *module = source->module;
    for (size_t length = hx_next_module(module, 0); length; length = hx_next_module(module, length)) {
        const char *pattern = hx_arena_text(w->arena, module, length);
        if (!pattern) return false;
        if (hx_table_get_text(&w->written, pattern)) return true;
        if (hx_table_get_text(&w->refused, pattern)) continue;
        const char *inside = hx_inside_pattern(w->arena, pattern);
        if (!inside) return false;
        if (matches_only(w, pattern, inside, precision)) return write_pin(w, pattern, precision);
        if (!hx_table_put_text(&w->refused, pattern, w)) return false;
    }
    return write_pin(w, source->name, precision);
}

hx_status hx_write_pins(hx_arena *arena, const hx_quantizer *methods, size_t count, const hx_layers *layers,
                        const hx_precision *precisions, hx_strings *out, hx_error *error) {
    pin_writer w = {arena, methods, count, layers, precisions, {.arena = arena}, {.arena = arena}};
    /* A node's name may also be the path of another module. The higher precision is written later, and so wins. */
    static const hx_precision order[] = {HX_PRECISION_W8A16, HX_PRECISION_W16A16, HX_PRECISION_FP16, HX_PRECISION_FP32};
    for (const hx_precision *precision = order; precision < order + HX_COUNT(order); precision++) {
        w.written = w.refused = (hx_table){.arena = arena};
        for (const hx_quantizer *q = methods; q < methods + count; q++) {
            for (size_t i = 0; i < q->graph->node_count; i++) {
                const hx_source *source = hx_node_source(q->graph->nodes[i]);
                const hx_layer *layer = hx_layer_of(layers, source);
                if (!layer || layer->start == *precision || precisions[layer->index] != *precision) continue;
                hx_source kept = {hx_arena_printf(arena, "%s", source->name), .module = source->module};
                if (!kept.name || !pin_node(&w, &kept, *precision)) return hx_fail_memory(error);
            }
        }
    }
    *out = (hx_strings){w.pins.items, w.pins.count};
    return HX_OK;
}
