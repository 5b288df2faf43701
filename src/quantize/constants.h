/* Builds encodings and quantized constants. On failure these functions return NULL or the builder's poison value, and
 * they accept both as arguments, so the caller checks only once. */
#ifndef HX_QUANTIZE_CONSTANTS_H
#define HX_QUANTIZE_CONSTANTS_H

#include "ir/builder.h"

/* Copies an encoding and its scales into the IR's arena, which outlives the graph. */
const hx_quant *hx_keep_quant(hx_builder *b, hx_quant quant);
hx_value *hx_quantized_constant(hx_builder *b, const float *reals, hx_shape shape, const hx_quant *quant);
/* Rounds a float constant to the nearest levels, with a scale for each `block` numbers of a row. `smallest` is as for
 * hx_choose_row_scales. */
hx_value *hx_round_rows(hx_builder *b, const hx_value *constant, int bits, int64_t block, float smallest);

/* Quantizes a bias to int32, at the input's scale times the weight's. `count` is the number of weight scales: one for
 * each channel, or a single one for all. */
hx_value *hx_quantized_bias(hx_builder *b, const float *bias, int64_t channels, const hx_value *input,
                            const float *weight_scales, size_t count);

/* Those `weight_scales` and their count, for a layer or norm whose input and weight are in[0] and in[1], both
 * quantized. A weight with block scales gives a sixteenth of each channel's largest. Neither operand may be poison. */
const float *hx_scales_for_bias(hx_builder *b, hx_op op, hx_value *const *in, const float *bias, size_t channels,
                                size_t *out_count);

/* The scale of a value's per-tensor encoding, or 1 if the value is not quantized. */
static inline float hx_scale_of(const hx_value *value) { return value->type.quant ? value->type.quant->scales[0] : 1; }

#endif
