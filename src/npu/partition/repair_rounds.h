/* Checks a partitioned module on the emulator, and repairs it until the NPU computes what the CPU predicts. */
#ifndef HX_NPU_PARTITION_REPAIR_ROUNDS_H
#define HX_NPU_PARTITION_REPAIR_ROUNDS_H

#include "npu/partition/partitioner.h"
#include "verify/verify.h"

/* The same as hx_verify, with the emulator filled in. The findings are those of the repaired module. */
hx_status hx_verify_and_repair(hx_partitioner *p, const hx_verify_options *options, hx_verify_findings *out,
                               hx_error *error);

#endif
