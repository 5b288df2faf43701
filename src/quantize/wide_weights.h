/* 16-bit weights, as the sum of two 8-bit ones. Every version of HTP runs this form, and so do the CPU's kernels. */
#ifndef HX_QUANTIZE_WIDE_WEIGHTS_H
#define HX_QUANTIZE_WIDE_WEIGHTS_H

#include "quantize/quantizer.h"

/* Emits the quantized layer `coarse`, plus a second layer whose weight and bias are what rounding left out of those of
 * the float `layer`. The sum has the encoding `coarse->quant`. */
hx_value *hx_emit_wide_layer(hx_builder *b, const hx_quantizer *q, const hx_node *layer, const hx_node_spec *coarse);

#endif
