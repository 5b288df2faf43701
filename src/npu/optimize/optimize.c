#include "npu/optimize/optimize.h"

#include "npu/optimize/rewrites.h"

static hx_optimization_fn *const REWRITES[] = {
    /* For convolutional networks. */
    hx_optimize_shuffles,
    hx_optimize_stems,
    hx_optimize_output_resizes,
    hx_optimize_channel_scales,
    hx_optimize_averages,
    /* For transformers. */
    hx_merge_transposes,
    hx_merge_patches,
    hx_split_projections,
    hx_cosine_as_norms,
    hx_fold_query_scales,
    hx_merge_windows,
    hx_split_heads,
    hx_lay_out_tokens,
    hx_block_queries,
    hx_fold_long_rows,
};

hx_status hx_optimize(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    /* A model that came quantized has encodings only for the tensors that it has. */
    if (hx_graph_is_quantized(*graph)) return HX_OK;
    for (size_t i = 0; i < HX_COUNT(REWRITES); i++) HX_TRY(REWRITES[i](graph, options, error));
    return HX_OK;
}
