/* --skip-op and --skip-node. Both take globs, and match any PyTorch node that an IR node works for. */
#ifndef HX_PARTITION_SKIP_H
#define HX_PARTITION_SKIP_H

#include "partition/target.h"

/* Sends the matching nodes of all placements to the CPU, and warns of each pattern that matches nothing. */
hx_status hx_apply_skips(hx_compilation *c, hx_error *error);
/* Lists as CPU nodes the PyTorch nodes for which a node was skipped, which may have been fused into it. */
void hx_report_skips(hx_compilation *c, size_t method, const hx_node *node);

#endif
