/* Masks are often floats that hold only whole numbers, as in (1 - mask.float()).bool(). Quantized, 1 - 1 can be a step
 * away from 0, and the test would flip. So such a test is made on a copy of the arithmetic in integers. */
#ifndef HX_QUANTIZE_WHOLE_NUMBERS_H
#define HX_QUANTIZE_WHOLE_NUMBERS_H

#include "ir/rewrite.h"

/* During a rewrite: builds a comparison or a cast to bool on integers of this dtype. NULL for any other node, or if
 * an operand may not be whole. */
hx_value *hx_test_as_integers(hx_builder *b, const hx_node *node, hx_dtype dtype);

#endif
