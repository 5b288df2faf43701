#include "npu/optimize/transformers.h"

hx_status hx_optimize_transformers(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    static hx_optimization_fn *const steps[] = {
        hx_merge_patches, hx_split_projections, hx_cosine_as_norms, hx_fold_query_scales, hx_merge_windows,
        hx_split_heads,   hx_lay_out_tokens,    hx_block_queries,   hx_fold_long_rows,
    };
    /* A model that came quantized has encodings only for the tensors that it has. */
    if (hx_graph_is_quantized(*graph)) return HX_OK;
    for (size_t i = 0; i < HX_COUNT(steps); i++) HX_TRY(steps[i](graph, options, error));
    return HX_OK;
}
