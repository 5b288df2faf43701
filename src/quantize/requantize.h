/* Changing a tensor's encoding without losing the clamp that the old encoding enforced by saturating. */
#ifndef HX_QUANTIZE_REQUANTIZE_H
#define HX_QUANTIZE_REQUANTIZE_H

#include "ir/builder.h"
#include "quantize/range.h"

/* As hx_encode, for an `x` that must stay within `bounds`. HTP merges the conversion into a sum or a resize before it,
 * which then no longer saturates at the old encoding's ends. So after those ops the bounds are applied again. */
hx_value *hx_requantize(hx_builder *b, hx_value *x, const hx_quant *quant, hx_range bounds);

#endif
