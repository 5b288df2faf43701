/* Makes the CPU's float32 kernels round as the NPU's fp16 does. */
#ifndef HX_VERIFY_HALF_H
#define HX_VERIFY_HALF_H

#include "base/hash.h"
#include "ir/graph.h"

/* Copies the graph, with the float operands and results of each node rounded to fp16. If `sources` is not NULL, only
 * the nodes whose PyTorch node's name is in that table are rounded. */
hx_status hx_round_to_half(const hx_graph *graph, const hx_table *sources, hx_graph **out_graph, hx_error *error);
/* Whether the node is the CLAMP that ends such a rounding, since HTP saturates where fp16 would overflow. */
bool hx_saturates_half(const hx_node *node);

#endif
