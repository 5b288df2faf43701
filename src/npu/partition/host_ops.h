/* The part of a method that the runtime does around the NPU.
 *
 * HTP reports no index out of range, so the runtime checks each that is not proven: before the run if it is known by
 * then, and otherwise after it. The runtime also puts a cache's new rows in place, so that they are all the NPU
 * returns, and adds to running totals in float32. */
#ifndef HX_NPU_PARTITION_HOST_OPS_H
#define HX_NPU_PARTITION_HOST_OPS_H

#include "npu/partition/placement.h"

/* Adds the nodes for that, which no later pass may merge with others. Replaces *graph. */
hx_status hx_separate_upkeep(hx_graph **graph, hx_error *error);
/* Gives those nodes their fate. */
void hx_place_upkeep(hx_placement *placement);

#endif
