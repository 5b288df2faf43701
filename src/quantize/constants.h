/* Builds encodings and quantized constants. After a failure these give NULL or poison, and accept either. */
#ifndef HX_QUANTIZE_CONSTANTS_H
#define HX_QUANTIZE_CONSTANTS_H

#include "ir/builder.h"

/* A copy that outlives the graph, scales included. */
const hx_quant *hx_keep_quant(hx_builder *b, hx_quant quant);
hx_value *hx_quantized_constant(hx_builder *b, const float *reals, hx_shape shape, const hx_quant *quant);
/* A bias's scale is the product of the input's and the weight's: one for each channel, or with `count` 1 for all. */
hx_value *hx_quantized_bias(hx_builder *b, const float *bias, int64_t channels, const hx_value *input,
                            const float *weight_scales, size_t count);

/* Of a per-tensor encoding, and 1 without one. */
static inline float hx_scale_of(const hx_value *value) { return value->type.quant ? value->type.quant->scales[0] : 1; }

#endif
