/* A detector's tail: the nodes that choose among a network's results, and work on what was chosen. */
#ifndef HX_COMPILER_TAIL_H
#define HX_COMPILER_TAIL_H

#include "ir/graph.h"

/* Gives each node of the tail its `fp32_reason`, which keeps it on the CPU and in float32. */
hx_status hx_mark_tail(hx_graph **graph, hx_error *error);

#endif
