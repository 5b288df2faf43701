/* Weight sharing. Partition i of every method is prepared in one context, with its short graphs (lengths.h), and QNN
 * stores equal weights once. The emulator cannot run such a context, so the check runs on separate ones first. */
#ifndef HX_NPU_PARTITION_SHARE_H
#define HX_NPU_PARTITION_SHARE_H

#include "base/warnings.h"
#include "hexcast/compiler.h"
#include "npu/partition/placement.h"

typedef struct hx_share_options {
    hx_preparer *preparer;
    hx_warnings *warnings;
    hx_weight_sharing sharing; /* HX_SHARING_NEVER if the chip cannot share */
    int attention_lengths;     /* as for hx_plan_short_lengths; by default there are short graphs only if they share */
    bool skips_estimates;
} hx_share_options;

/* Prepares the shared contexts, and each graph that still lacks a binary. If QNN fails on one of the latter, its
 * placement loses `is_prepared`. */
hx_status hx_prepare_together(hx_placement *placements, size_t count, const hx_share_options *options, hx_error *error);

#endif
