/* Host ops are the parts of a method that the runtime does on the CPU, before and after the NPU runs. They check
 * indices, since HTP does not report one that is out of range. They write a KV cache's new rows in place, so that the
 * NPU returns only those rows. And they add to running totals in float32. They also convert the 16-bit floats
 * of inputs and outputs that the NPU cannot take. */
#ifndef HX_NPU_PARTITION_HOST_OPS_H
#define HX_NPU_PARTITION_HOST_OPS_H

#include "npu/partition/placement.h"

/* Adds the host ops, and replaces *graph. No pass may run afterwards, since it could merge them with other nodes. */
hx_status hx_add_host_ops(hx_graph **graph, hx_error *error);
void hx_place_host_ops(hx_placement *placement, bool has_fp16);

#endif
