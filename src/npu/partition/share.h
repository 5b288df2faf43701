/* Weight sharing. Partition i of every method is prepared again, all in one context, where QNN stores equal weights
 * once. The emulator cannot run such a context, so this comes after the separate ones have been checked. */
#ifndef HX_NPU_PARTITION_SHARE_H
#define HX_NPU_PARTITION_SHARE_H

#include "npu/partition/partitioner.h"

hx_status hx_share_weights(hx_partitioner *partitioner, hx_error *error);

#endif
