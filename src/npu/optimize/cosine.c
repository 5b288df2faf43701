/* Cosine attention scales its queries and keys to unit length, as x / max(|x|, epsilon). That is an RMS norm with a
 * gain of 1 / sqrt(features), for any x that is well above a tiny epsilon, and for 0. It is one op in place of ten,
 * since a vector's length needs several to stay inside float16. */
#include <math.h>

#include "npu/optimize/rewrites.h"

#define LARGEST_EPSILON 1e-9f

/* If the node divides its first operand's rows by their clamped lengths, returns the clamp. Otherwise NULL. */
static const hx_node *clamp_of_length(const hx_node *node) {
    const hx_node *clamp = node->op == HX_OP_DIV ? hx_made_by(node->in[1], HX_OP_CLAMP) : NULL;
    const hx_node *root = clamp ? hx_made_by(clamp->in[0], HX_OP_SQRT) : NULL;
    const hx_node *sum = root ? hx_made_by(root->in[0], HX_OP_SUM) : NULL;
    const hx_node *square = sum ? hx_made_by(sum->in[0], HX_OP_MUL) : NULL;
    if (!square || square->in[0] != node->in[0] || square->in[1] != node->in[0]) return NULL;
    bool is_tiny = clamp->attr.clamp.lowest > 0 && clamp->attr.clamp.lowest <= LARGEST_EPSILON;
    bool is_by_row = sum->attr.reduce.axes == 1 << (hx_rank(node->in[0]) - 1);
    return is_tiny && is_by_row && isinf(clamp->attr.clamp.highest) ? clamp : NULL;
}

static bool write_as_norm(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_optimize_options *options = user;
    /* Queries and keys have four axes. A model's embeddings have fewer, and keep the form that suits any range. */
    const hx_node *clamp = hx_may_rewrite(options, node) ? clamp_of_length(node) : NULL;
    if (!clamp || hx_rank(in[0]) != 4 || in[0]->type.dtype != HX_F32 || hx_count(in[0]) == 0) return false;
    if (!hx_choose(options->choices, HX_CHOICE_COSINE_AS_NORMS, true)) return false;
    double features = (double)hx_dim(in[0], 3), epsilon = clamp->attr.clamp.lowest;
    hx_value *gain = hx_full(b, HX_F32, HX_SHAPE(hx_dim(in[0], 3)), 1 / sqrt(features));
    out[0] = hx_emit(b, HX_OP_RMS_NORM, (hx_value *[]){in[0], gain}, 2,
                     &(hx_attr){.norm = {(float)(epsilon * epsilon / features)}});
    return true;
}

hx_status hx_cosine_as_norms(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    for (size_t i = 0; i < (*graph)->node_count; i++)
        if ((*graph)->nodes[i]->op == HX_OP_ATTENTION)
            return hx_rewrite_with_options(graph, write_as_norm, options, error);
    return HX_OK;
}
