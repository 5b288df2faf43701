/* Host ops are the parts of a method that the runtime does on the CPU, around the NPU. It checks indices, since HTP
 * reports none that is out of range. It writes a cache's new rows in place, so that the NPU returns only those. And it
 * adds to running totals in float32. */
#ifndef HX_NPU_PARTITION_HOST_OPS_H
#define HX_NPU_PARTITION_HOST_OPS_H

#include "npu/partition/placement.h"

/* Adds the nodes that do this, and replaces *graph. No pass may run afterwards, since it could merge them with others.
 */
hx_status hx_add_host_ops(hx_graph **graph, hx_error *error);
void hx_place_host_ops(hx_placement *placement);

#endif
