/* Asks QNN to validate and prepare each partition, and changes the placement after each failure until all succeed. */
#ifndef HX_NPU_PARTITION_SETTLE_H
#define HX_NPU_PARTITION_SETTLE_H

#include "base/warnings.h"
#include "npu/partition/placement.h"

typedef struct hx_settle_options {
    hx_preparer *preparer;
    hx_warnings *warnings;
    const char *why_npu_only; /* if set, a node on the CPU is an error, whose message starts with this text */
    bool only_simulates;      /* a partition gets its cycles, and no binary */
    bool only_validates;      /* the caller prepares the partitions */
} hx_settle_options;

hx_status hx_settle_placement(hx_placement *placement, const hx_settle_options *options, hx_error *error);

#endif
