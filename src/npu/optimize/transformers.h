/* The rewrites for transformers, in the order in which hx_optimize runs them. */
#ifndef HX_NPU_OPTIMIZE_TRANSFORMERS_H
#define HX_NPU_OPTIMIZE_TRANSFORMERS_H

#include "npu/optimize/rewrites.h"

/* These look for ATTENTION nodes, or for what leads to them. */
hx_optimization_fn hx_merge_patches, hx_split_projections, hx_cosine_as_norms, hx_fold_query_scales, hx_merge_windows;
/* This writes attention as products and a softmax, which the later ones lay out for HTP's tiles. */
hx_optimization_fn hx_split_heads;
hx_optimization_fn hx_lay_out_tokens, hx_block_queries, hx_fold_long_rows;

#endif
