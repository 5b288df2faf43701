/* Asks QNN about a placement until all its partitions are prepared. */
#ifndef HX_NPU_PARTITION_SETTLE_H
#define HX_NPU_PARTITION_SETTLE_H

#include "compilation/compilation.h"
#include "npu/partition/placement.h"

hx_status hx_placement_settle(hx_compilation *c, hx_placement *placement, hx_error *error);

#endif
