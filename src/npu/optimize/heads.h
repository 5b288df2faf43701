/* The transpose between [batch, tokens, heads, features], which a projection gives, and the heads first, which
 * ATTENTION takes. It is its own inverse. */
#ifndef HX_NPU_OPTIMIZE_HEADS_H
#define HX_NPU_OPTIMIZE_HEADS_H

#include <string.h>

#include "passes/passes.h"

#define HX_HEADS_AND_TOKENS ((const int[4]){0, 2, 1, 3})

static inline hx_value *hx_swap_heads_and_tokens(hx_builder *b, hx_value *x) {
    return hx_permute_merging(b, x, HX_HEADS_AND_TOKENS);
}

/* `node` may be NULL. */
static inline bool hx_swaps_heads_and_tokens(const hx_node *node) {
    return node && node->op == HX_OP_PERMUTE && hx_rank(node->in[0]) == 4 &&
           memcmp(node->attr.permute.axes, HX_HEADS_AND_TOKENS, sizeof HX_HEADS_AND_TOKENS) == 0;
}

#endif
