/* Verifies partitions during a compile: runs each on the emulator, and compares the results with the CPU's. If one is
 * wrong, crashes or hangs, the same inputs are used to find the nodes at fault, and their placement is changed. */
#ifndef HX_NPU_PARTITION_REPAIR_H
#define HX_NPU_PARTITION_REPAIR_H

#include "npu/partition/partitioner.h"
#include "npu/partition/spot_checks.h"
#include "qnn/npu.h"
#include "verify/verify.h"

typedef enum hx_repair_mode {
    HX_REPAIR_FAULTS,
    HX_REPAIR_APPROXIMATIONS, /* also repair ops whose approximation on HTP is worse than rounding */
    HX_REPAIR_BY_CPU          /* the last resort: a partition that fails goes to the CPU as a whole */
} hx_repair_mode;

/* The state of one round of verification. A round ends when a repair sets `changed`. */
typedef struct hx_repairer {
    hx_partitioner *partitioner;
    hx_repair_mode mode;
    hx_prediction_options prediction;
    hx_arena arena;
    hx_spot_checks spot_checks;
    const hx_placement *checked; /* the method being checked; each method gets `budget_s` of emulator time */
    double budget_s;
    hx_npu *npu; /* loaded when it is first needed */
    bool load_failed;
    bool changed;
    const char *lengths_checked_in; /* the latest method whose shorter attention lengths were tested */
} hx_repairer;

void hx_repairer_init(hx_repairer *repairer, hx_partitioner *partitioner, const hx_verify_options *options,
                      hx_repair_mode mode);
void hx_repairer_free(hx_repairer *repairer);

/* The callbacks of an hx_emulator. If one changes the placement, it returns HX_QNN_ERROR to end the round. */
hx_run_opaque_fn hx_emulate_partition, hx_emulate_blocks;

#endif
