/* Tests any part of a partition on the emulator. The CPU computes the part's inputs from those of the partition. */
#ifndef HX_NPU_PARTITION_EXAMINATION_H
#define HX_NPU_PARTITION_EXAMINATION_H

#include "npu/partition/bisect.h"
#include "verify/prediction.h"

/* Call hx_examination_init, then hx_examination_give for each input of `run`. Free it even if those calls fail. */
typedef struct hx_examination {
    hx_warnings *warnings;
    hx_placement *placement;
    hx_node_run run;
    hx_prediction_options prediction;
    bool changed; /* set once the placement has been changed */

    hx_arena arena;
    hx_table contents; /* each known value's data, by value id */
    bool *is_reached;  /* by index in `run`: `contents` has the inputs for a part that starts at that node */
} hx_examination;

hx_status hx_examination_init(hx_examination *exam, hx_warnings *warnings, hx_placement *placement, hx_node_run run,
                              const hx_prediction_options *prediction, hx_error *error);
void hx_examination_free(hx_examination *exam);
/* Supplies the contents of a value. `data` is not copied, and must last as long as the examination. */
hx_status hx_examination_give(hx_examination *exam, const hx_value *value, const void *data, hx_error *error);

/* `stretch` is a part of exam->run that has failed. Finds the nodes at fault, and changes their placement. */
hx_status hx_repair_run(hx_examination *exam, hx_node_run stretch, const hx_error *failure, hx_error *error);
/* Tests `stretch`, a part of exam->run, on the emulator, and calls hx_repair_run if it fails. */
hx_status hx_examine_run(hx_examination *exam, hx_node_run stretch, bool *out_failed, hx_error *error);
/* Tests the run's first attention at a shorter length (lengths.h). If it fails, the placement keeps the whole length.
 */
hx_status hx_examine_length(hx_examination *exam, int64_t length, hx_error *error);

#endif
