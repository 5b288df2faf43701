/* Starts and frees a quantizer, and runs its calibration steps in order. */
#include "quantize/quantizer.h"
#include "quantize/without_float.h"

static void note_users(hx_quantizer *q) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        for (int j = 0; j < node->input_count; j++)
            if (node->in[j]->use_count == 1) hx_notes(q, node->in[j])->only_user = node;
    }
    for (size_t i = 0; i < graph->output_count; i++) hx_notes(q, graph->outputs[i])->is_result = true;
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].update) hx_notes(q, graph->variables[i].update)->is_result = true;
}

hx_status hx_quantizer_init(hx_quantizer *q, const hx_graph *graph, const hx_quantize_options *options,
                            const hx_sample_set *samples, hx_weight_store *store, bool *pin_used, hx_error *error) {
    *q = (hx_quantizer){.options = *options, .samples = *samples, .store = store, .arena.host = hx_graph_host(graph)};
    HX_TRY(hx_prepare_for_quantizing(graph, options, &q->graph, error));
    if (options->lacks_float) HX_TRY(hx_avoid_float_nodes(&q->graph, error));
    q->values = HX_NEW(&q->arena, hx_value_notes, q->graph->value_count);
    q->nodes = HX_NEW(&q->arena, hx_node_notes, q->graph->node_count);
    q->plan = HX_NEW(&q->arena, hx_precision, q->graph->node_count);
    if (!q->values || !q->nodes || !q->plan) return hx_fail_memory(error);
    note_users(q);
    HX_TRY(hx_follow_pins(q, pin_used, error));
    return hx_register_weights(q, error);
}

void hx_quantizer_free(hx_quantizer *q) {
    if (q->graph) hx_graph_destroy(q->graph);
    hx_arena_free(&q->arena);
}

hx_status hx_quantizer_calibrate(hx_quantizer *q, hx_error *error) {
    hx_find_limits(q);
    HX_TRY(hx_find_float_nodes(q, error));
    if (!q->options.weights_only) HX_TRY(hx_equalize(q, error));
    hx_find_float_norms(q);
    return hx_choose_ranges(q, error);
}
