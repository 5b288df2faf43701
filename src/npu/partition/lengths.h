/* Shorter attention lengths. A partition that attends over a KV cache can get "short graphs", which have the same
 * inputs and outputs, but read only the first positions of each cache. The runtime runs the shortest one that holds
 * every position which the mask can show. Only attention in the form of legalize/cache_attention.c is shortened. */
#ifndef HX_NPU_PARTITION_LENGTHS_H
#define HX_NPU_PARTITION_LENGTHS_H

#include "npu/partition/placement.h"

/* Writes the lengths of the run's short graphs, longest first, and returns how many there are. `wanted` counts the
 * whole length too, and 0 asks for the default. */
size_t hx_plan_short_lengths(hx_node_run run, int wanted, int64_t lengths[HX_MOST_SHORT_GRAPHS]);

/* If the node is the softmax of an attention that can be shortened, returns an integer tensor whose maximum is the last
 * position that its mask can show. That tensor comes from inputs and state in a few steps. Otherwise returns NULL. */
const hx_value *hx_last_positions(const hx_node *node);

/* The nodes from the run's first attention that can be shortened up to the next layer. The run must have one. */
hx_node_run hx_first_attention(hx_node_run run);

/* Replaces a body with one that attends over the first `length` positions. HX_UNSUPPORTED if that cannot be done. */
hx_status hx_shorten_attention(hx_graph **body, int64_t length, hx_error *error);

#endif
