/* A detector's post-processing: the nodes that select among the network's results, such as a mask or NMS, and the nodes
 * that only feed them or work on what they selected. */
#ifndef HX_PASSES_POSTPROCESSING_H
#define HX_PASSES_POSTPROCESSING_H

#include "ir/graph.h"

/* Keeps those nodes in float32 on the CPU. */
hx_status hx_keep_postprocessing(hx_graph **graph, hx_error *error);

#endif
