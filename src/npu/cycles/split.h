/* Splits a graph's simulated cycles among its nodes. The simulator gives only a total for each graph that it prepares,
 * so the graph is cut into pieces, and those are simulated. */
#ifndef HX_NPU_CYCLES_SPLIT_H
#define HX_NPU_CYCLES_SPLIT_H

#include "npu/partition/placement.h"

/* Sets by_node[id], for each node of the body of a partition in a loaded program, to its part of `total`, which is the
 * cycles of the whole body. It takes about three times as long as preparing the body. A weight that only the context
 * holds is made up, since the simulator does not look at its values. */
hx_status hx_split_loaded_cycles(const hx_preparer_options *options, const hx_graph *body, double total,
                                 double *by_node, hx_error *error);
/* A guess at a node's cycles from its size alone. */
double hx_rough_cycles(const hx_node *node);

#endif
