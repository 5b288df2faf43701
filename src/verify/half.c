#include "verify/half.h"

#include "ir/rewrite.h"

bool hx_saturates_half(const hx_node *node) {
    return node && node->op == HX_OP_CLAMP && node->attr.clamp.lowest == -HX_F16_MAX &&
           node->attr.clamp.highest == HX_F16_MAX;
}

static hx_value *rounded(hx_builder *b, hx_value *x) {
    if (!x || x->type.dtype != HX_F32 || hx_saturates_half(x->producer)) return x;
    return hx_clamp(b, hx_cast(b, hx_cast(b, x, HX_F16), HX_F32), -HX_F16_MAX, HX_F16_MAX);
}

static bool round_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *sources) {
    if (hx_op_has(node->op, HX_MOVES) || node->op == HX_OP_CAST || node->constraint.kind) return false;
    if (hx_node_is_quantized(node) || (sources && !hx_table_get_text(sources, hx_node_source(node)->name)))
        return false;
    hx_value **operands = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *operands);
    if (!operands) return false;
    for (int i = 0; i < node->input_count; i++) operands[i] = rounded(b, in[i]);
    hx_emit_like(b, node, operands, out);
    for (int i = 0; i < node->output_count && hx_builder_ok(b); i++) out[i] = rounded(b, out[i]);
    return true;
}

hx_status hx_round_to_half(const hx_graph *graph, const hx_table *sources, hx_graph **out_graph, hx_error *error) {
    return hx_rewrite(graph, &(hx_rewriter){.node = round_node, .user = (void *)sources}, out_graph, error);
}
