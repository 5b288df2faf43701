/* The nodes that QNN is not asked about: those that need float32, and those that --skip-op or --skip-node match. Both
 * take globs, and match any PyTorch node that an IR node works for. */
#ifndef HX_NPU_PARTITION_SKIP_H
#define HX_NPU_PARTITION_SKIP_H

#include "npu/partition/target.h"

/* Sends them to the CPU in all placements, and warns of each pattern that matches nothing. */
hx_status hx_apply_skips(hx_compilation *c, hx_error *error);
/* Lists as CPU nodes the PyTorch nodes for which a node was skipped, which may have been fused into it. */
void hx_report_skips(hx_compilation *c, size_t method, const hx_node *node);

#endif
