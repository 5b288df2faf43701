/* The rewrites that hx_optimize runs, and what they share. */
#ifndef HX_NPU_OPTIMIZE_REWRITES_H
#define HX_NPU_OPTIMIZE_REWRITES_H

#include "ir/rewrite.h"
#include "npu/optimize/options.h"

typedef hx_status hx_optimization_fn(hx_graph **graph, const hx_optimize_options *options, hx_error *error);

/* For convolutional networks. */
hx_optimization_fn hx_optimize_stems, hx_optimize_shuffles, hx_optimize_output_resizes, hx_optimize_channel_scales;
hx_optimization_fn hx_optimize_averages;
/* For transformers. These look for ATTENTION nodes, or for what leads to them. */
hx_optimization_fn hx_merge_transposes, hx_merge_patches, hx_split_projections, hx_cosine_as_norms;
hx_optimization_fn hx_fold_query_scales, hx_merge_windows;
/* This writes attention as products and a softmax, which the later ones lay out for HTP's tiles. */
hx_optimization_fn hx_split_heads;
hx_optimization_fn hx_lay_out_tokens, hx_block_queries, hx_fold_long_rows;

/* Whether the node is an unquantized, built-in op that is bound for the NPU. A rewrite leaves all others as they are.
 */
static inline bool hx_may_rewrite(const hx_optimize_options *options, const hx_node *node) {
    return !node->opaque && !node->constraint.kind && !hx_node_is_quantized(node) &&
           !(options->stays_on_cpu && options->stays_on_cpu(options->user, node));
}

/* The producer of an old graph's value, if nothing else reads the value and hx_may_rewrite holds. Otherwise NULL. */
static inline const hx_node *hx_sole_producer(const hx_optimize_options *options, const hx_value *value) {
    return value->producer && value->use_count == 1 && hx_may_rewrite(options, value->producer) ? value->producer
                                                                                                : NULL;
}

/* Rewrites the graph in place, and passes the options to `rewrite` as its user data. */
static inline hx_status hx_rewrite_with_options(hx_graph **graph, hx_rewrite_fn *rewrite,
                                                const hx_optimize_options *options, hx_error *error) {
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = rewrite, .user = (void *)options}, error);
}

#endif
