/* How long Qualcomm's x86-64 emulator takes. These are estimates from the graph alone, so that the same model always
 * gets the same check. */
#ifndef HX_QNN_EMULATOR_TIME_H
#define HX_QNN_EMULATOR_TIME_H

#include "ir/graph.h"

/* Seconds of processor time for one node, or for all of a partition's. */
double hx_emulator_seconds(const hx_node *node);
/* The processor time after which a run of the graph is taken to hang. It is many times the estimate. */
double hx_emulator_limit_s(const hx_graph *body);

#endif
