/* Tests of parts of a partition, for models too large to emulate whole, and for faults that samples seldom show. */
#ifndef HX_NPU_PARTITION_SPOT_CHECKS_H
#define HX_NPU_PARTITION_SPOT_CHECKS_H

#include "npu/partition/examination.h"

/* What has been tested in one round of the check, so that a model's repeated layers are tested once. */
typedef struct hx_spot_checks {
    hx_table passed; /* by the hash of a node and its surroundings */
    double seconds_left;
} hx_spot_checks;

/* Examines one of each distinct block of the examination's run. */
hx_status hx_check_blocks(hx_spot_checks *checks, hx_examination *exam, hx_error *error);
/* Examines each long argmax and top-k by itself, with the winners at the last indices, where a sample seldom has them.
 */
hx_status hx_check_rankings(hx_spot_checks *checks, hx_examination *exam, hx_error *error);

#endif
