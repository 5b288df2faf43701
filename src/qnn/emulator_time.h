/* Estimates how long Qualcomm's x86-64 emulator takes. The estimates use only the graph, never a clock, so the same
 * model is always checked in the same way. */
#ifndef HX_QNN_EMULATOR_TIME_H
#define HX_QNN_EMULATOR_TIME_H

#include "ir/graph.h"

/* Seconds of processor time for one node, or for all the nodes in a partition. */
double hx_emulator_seconds(const hx_node *node);
/* The processor time after which a run of the graph is taken to hang. It is many times the estimate. */
double hx_emulator_limit_s(const hx_graph *body);

#endif
