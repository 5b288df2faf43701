/* Tests of parts of a partition, for models too large to emulate whole, and for faults that samples seldom show. */
#ifndef HX_NPU_PARTITION_SPOT_CHECKS_H
#define HX_NPU_PARTITION_SPOT_CHECKS_H

#include "npu/partition/examination.h"

/* What has been tested in one round of verification, so that a model's repeated layers are tested once. */
typedef struct hx_spot_checks {
    hx_table passed; /* the nodes tested so far, keyed by a hash of the node and its producers */
    double seconds_left;
} hx_spot_checks;

/* Splits exam->run into blocks of consecutive nodes, and tests and repairs each that does not repeat an earlier one. */
hx_status hx_check_blocks(hx_spot_checks *checks, hx_examination *exam, hx_error *error);
/* Tests each long argmax and top-k alone, on data whose answer is at the last indices, which samples seldom cover. */
hx_status hx_check_rankings(hx_spot_checks *checks, hx_examination *exam, hx_error *error);

#endif
