/* Convolutions, pools and other layers on float64 or integers. Their ops take only float32, so simpler ops are used. */
#ifndef HX_IR_WIDE_H
#define HX_IR_WIDE_H

#include "ir/builder.h"

/* hx_emit_node for a convolution or a pool of any number type. Averages of integers are truncated. */
int hx_emit_window(hx_builder *b, const hx_node_spec *spec, hx_value **out);

/* Adapts a node to a builder that computes in float64. If the op takes float64, widens the operands in `spec` and
 * returns 0. Otherwise builds the results from other ops, and returns how many there are. */
int hx_adapt_to_float64(hx_builder *b, hx_node_spec *spec, hx_value **out);

#endif
