/* Nodes that stay on the CPU without asking QNN, because an earlier stage marked them or the user named them. */
#ifndef HX_NPU_PARTITION_SKIP_H
#define HX_NPU_PARTITION_SKIP_H

#include "base/warnings.h"
#include "hexcast/compiler.h"
#include "npu/partition/placement.h"

/* The patterns of --skip-op and --skip-node. */
typedef struct hx_skips {
    hx_strings ops, nodes;
} hx_skips;

bool hx_is_skipped(const hx_skips *skips, const hx_source *source);
/* Whether the node is marked to stay on the CPU, or matches one of `skips`, which is an hx_skips. */
bool hx_is_kept_off_npu(const void *skips, const hx_node *node);

hx_status hx_apply_constraints(hx_placement *placement, bool has_fp16, hx_error *error);
/* Warns of each pattern that matches no node of any placement. */
hx_status hx_apply_skips(const hx_skips *skips, hx_placement *placements, size_t count, hx_warnings *warnings,
                         hx_error *error);

#endif
