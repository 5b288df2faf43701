#include "passes/noise.h"

#include "ir/random.h"
#include "ir/rewrite.h"

/* A layer, or a node that makes noise larger, is the start of the model proper. */
static bool computes_noise(const hx_node *node, const bool *is_noise) {
    if (node->op == HX_OP_RANDOM) return true;
    if (node->opaque || hx_node_macs(node) > 0 || hx_node_is_quantized(node)) return false;
    int64_t noise_count = 0;
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *operand = node->in[i];
        if (hx_is_constant(operand)) continue;
        if (!operand->producer || !is_noise[operand->producer->id]) return false;
        noise_count += hx_count(operand);
    }
    return noise_count >= hx_count(node->out[0]);
}

static bool mark_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    bool *is_noise = user;
    is_noise[node->id] = computes_noise(node, is_noise);
    if (!is_noise[node->id]) return false;
    hx_constrain(b, node, HX_HOST_CHECK, "it draws random numbers");
    hx_emit_like(b, node, in, out);
    return true;
}

hx_status hx_keep_noise_on_host(hx_graph **graph, hx_error *error) {
    if (!hx_draws_random_numbers(*graph)) return HX_OK;
    const hx_host *host = hx_graph_host(*graph);
    bool *is_noise = hx_alloc_zeroed(host, (*graph)->node_count, sizeof *is_noise);
    if (!is_noise) return hx_fail_memory(error);
    hx_status status =
        hx_rewrite_in_place(graph, &(hx_rewriter){.node = mark_node, .user = is_noise, .verbatim = true}, error);
    hx_free(host, is_noise);
    return status;
}
