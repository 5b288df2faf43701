/* Runs partitions on the emulator for the compile's check, and holds each to the CPU's prediction. When one is wrong,
 * crashes or hangs, it finds the nodes at fault in that same partition, with that same call's numbers. */
#ifndef HX_NPU_PARTITION_REPAIR_H
#define HX_NPU_PARTITION_REPAIR_H

#include "npu/partition/partitioner.h"
#include "npu/partition/spot_checks.h"
#include "qnn/npu.h"
#include "verify/verify.h"

typedef enum hx_repair_mode {
    HX_REPAIR_FAULTS,
    HX_REPAIR_APPROXIMATIONS, /* also repair ops whose approximation on HTP is worse than rounding */
    HX_REPAIR_BY_CPU          /* the last resort: all of a partition that fails goes to the CPU */
} hx_repair_mode;

/* The state of one round of the check. A round ends when a repair sets `changed`. */
typedef struct hx_repairer {
    hx_partitioner *partitioner;
    hx_repair_mode mode;
    hx_prediction_options prediction;
    hx_arena arena;
    hx_spot_checks spot_checks;
    const hx_placement *checked; /* the method whose emulator budget is being spent */
    double budget_s;
    hx_npu *npu; /* loaded when it is first needed */
    bool load_failed;
    bool changed;
} hx_repairer;

void hx_repairer_init(hx_repairer *repairer, hx_partitioner *partitioner, const hx_verify_options *options,
                      hx_repair_mode mode);
void hx_repairer_free(hx_repairer *repairer);

/* The two functions of an hx_emulator. After changing the placement they fail, with HX_QNN_ERROR. */
hx_run_opaque_fn hx_emulate_partition, hx_emulate_blocks;

#endif
