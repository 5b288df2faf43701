/* Builds encodings and quantized constants. On failure these functions return NULL or the builder's poison value, and
 * they accept both as arguments, so the caller checks only once. */
#ifndef HX_QUANTIZE_CONSTANTS_H
#define HX_QUANTIZE_CONSTANTS_H

#include "ir/builder.h"

/* Copies an encoding and its scales into the IR's arena, which outlives the graph. */
const hx_quant *hx_keep_quant(hx_builder *b, hx_quant quant);
hx_value *hx_quantized_constant(hx_builder *b, const float *reals, hx_shape shape, const hx_quant *quant);
/* Quantizes a bias to int32, at the input's scale times the weight's. `count` is the number of weight scales: one for
 * each channel, or a single one for all. */
hx_value *hx_quantized_bias(hx_builder *b, const float *bias, int64_t channels, const hx_value *input,
                            const float *weight_scales, size_t count);

/* What stands for the weight's scale in a norm's bias. HTP takes that bias at any scale. The usual one can be so fine
 * in 16 bits that the bias overflows int32, so it is made coarser where needed. */
float hx_norm_bias_scale(const float *bias, size_t count, const hx_value *input, const hx_value *weight);

/* The scale of a value's per-tensor encoding, or 1 if the value is not quantized. */
static inline float hx_scale_of(const hx_value *value) { return value->type.quant ? value->type.quant->scales[0] : 1; }

#endif
