/* Tests any part of one partition on the emulator, with the inputs that the part gets in one call of the whole. */
#ifndef HX_NPU_PARTITION_EXAMINATION_H
#define HX_NPU_PARTITION_EXAMINATION_H

#include "npu/partition/bisect.h"
#include "verify/prediction.h"

/* Start one with hx_examination_init, and give it the operands of the whole run. Free it after a failure too. */
typedef struct hx_examination {
    hx_warnings *warnings;
    hx_placement *placement;
    hx_node_run run;
    hx_prediction_options prediction;
    bool changed; /* set once the placement has been changed */

    hx_arena arena;
    hx_table contents; /* each known value's data, by value id */
    bool *is_reached;  /* by place in the run: `contents` has the inputs for a part that starts there */
} hx_examination;

hx_status hx_examination_init(hx_examination *exam, hx_warnings *warnings, hx_placement *placement, hx_node_run run,
                              const hx_prediction_options *prediction, hx_error *error);
void hx_examination_free(hx_examination *exam);
/* The data must last as long as the examination. */
hx_status hx_examination_give(hx_examination *exam, const hx_value *value, const void *data, hx_error *error);

/* For a stretch that has failed: finds the nodes at fault, and changes their placement. */
hx_status hx_repair_run(hx_examination *exam, hx_node_run stretch, const hx_error *failure, hx_error *error);
/* Tests a stretch, and repairs it if it fails. */
hx_status hx_examine_run(hx_examination *exam, hx_node_run stretch, bool *out_failed, hx_error *error);

#endif
