/* The quantizer, as stages of a compile. */
#ifndef HX_QUANTIZE_STAGES_H
#define HX_QUANTIZE_STAGES_H

#include "compilation/compilation.h"

/* For every precision and target: adopts the encodings that a model came with, or else, if the options ask for any
 * quantized node, calibrates and encodes. */
hx_status hx_stage_quantize(hx_compilation *c, hx_error *error);
/* In its place for a trainable program: rounds the weights that are not trained, if the precision has integer ones. */
hx_status hx_stage_quantize_frozen(hx_compilation *c, hx_error *error);

#endif
