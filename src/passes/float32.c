#include "passes/float32.h"

#include "ir/rewrite.h"

static bool mark_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const char *reason = ((const char **)user)[node->id];
    if (!reason) return false;
    hx_constrain(b, node, HX_NEEDS_FLOAT32, reason);
    hx_emit_like(b, node, in, out);
    return true;
}

hx_status hx_keep_in_float32(hx_graph **graph, const char *const *reasons, hx_error *error) {
    hx_rewriter rewriter = {.node = mark_node, .user = (void *)reasons, .verbatim = true};
    for (size_t i = 0; i < (*graph)->node_count; i++)
        if (reasons[i]) return hx_rewrite_in_place(graph, &rewriter, error);
    return HX_OK;
}
