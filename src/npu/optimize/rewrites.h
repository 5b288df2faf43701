/* The rewrites that hx_optimize runs, and what they share. */
#ifndef HX_NPU_OPTIMIZE_REWRITES_H
#define HX_NPU_OPTIMIZE_REWRITES_H

#include "ir/rewrite.h"
#include "npu/optimize/options.h"

typedef hx_status hx_optimization_fn(hx_graph **graph, const hx_optimize_options *options, hx_error *error);

/* For convolutional networks. Those for transformers are in transformers.h. */
hx_optimization_fn hx_optimize_stems, hx_optimize_shuffles, hx_optimize_output_resizes, hx_optimize_channel_scales;
hx_optimization_fn hx_optimize_averages;

/* Whether the node is an unquantized, built-in op that is bound for the NPU. A rewrite leaves all others as they are.
 */
static inline bool hx_may_rewrite(const hx_optimize_options *options, const hx_node *node) {
    return !node->opaque && !node->constraint.kind && !hx_node_is_quantized(node) &&
           !(options->stays_on_cpu && options->stays_on_cpu(options->user, node));
}

#endif
