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
    hx_optimize_transformers,

    /* For decoders. */

    NULL,
};

hx_status hx_optimize(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    for (size_t i = 0; REWRITES[i]; i++) HX_TRY(REWRITES[i](graph, options, error));
    return HX_OK;
}
