#include "passes/passes.h"
#include "passes/rules.h"

static bool apply_rule(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    hx_rule_fn *const *rules = (hx_rule_fn *const *)user;
    if (node->opaque || node->output_count != 1 || hx_node_is_quantized(node)) return false;
    out[0] = (*rules)(b, node, in);
    return out[0] != NULL;
}

hx_status hx_apply_rules(hx_graph **graph, hx_rule_fn *rules, hx_error *error) {
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = apply_rule, .user = (void *)&rules}, error);
}

static bool has_node(const hx_graph *graph, bool (*matches)(const hx_node *)) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (matches(graph->nodes[i])) return true;
    return false;
}

hx_status hx_simplify(hx_graph **graph, hx_error *error) {
    HX_TRY(hx_apply_rules(graph, hx_identity_rules, error));
    if (has_node(*graph, hx_node_has_float64)) HX_TRY(hx_apply_rules(graph, hx_narrowing_rules, error));
    if (has_node(*graph, hx_is_assertion)) HX_TRY(hx_drop_index_assertions(graph, error));
    HX_TRY(hx_cancel_layouts(graph, error));
    HX_TRY(hx_apply_rules(graph, hx_identity_rules, error));
    HX_TRY(hx_apply_rules(graph, hx_composite_rules, error));
    HX_TRY(hx_apply_rules(graph, hx_fusion_rules, error));
    return has_node(*graph, hx_node_has_float64) ? hx_keep_float64_on_cpu(graph, error) : HX_OK;
}
