/* Rewrites for an NPU without fp16, on which a node that stays in float would run on the CPU. */
#ifndef HX_QUANTIZE_WITHOUT_FLOAT_H
#define HX_QUANTIZE_WITHOUT_FLOAT_H

#include "ir/graph.h"

/* Replaces nodes that cannot be quantized with equivalent ones that can. Replaces *graph. */
hx_status hx_avoid_float_nodes(hx_graph **graph, hx_error *error);
/* Whether the node tests an input for a mask's fill value. It reads the input in an encoding of its own, which reaches
 * that value, so that the other readers can clip the input. */
bool hx_tests_mask_input(const hx_node *node);

#endif
