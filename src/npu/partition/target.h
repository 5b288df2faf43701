/* The SoC that a compile is for, and what other stages may ask about it. */
#ifndef HX_NPU_PARTITION_TARGET_H
#define HX_NPU_PARTITION_TARGET_H

#include "compilation/compilation.h"
#include "npu/partition/placement.h"

#define HX_FIRST_HTP_TO_SHARE_WEIGHTS 73

typedef struct hx_npu_target {
    hx_soc soc;
    hx_preparer *preparer;
    hx_placement *placements; /* one for each method, from hx_stage_place on */
    size_t placement_count;
} hx_npu_target;

/* Whether --skip-op, --skip-node or a need for float32 keeps the node on the CPU. */
bool hx_npu_is_skipped(const hx_compilation *c, const hx_node *node);

/* Gives the module the placements' contexts and graphs in place of its own, and reports on them. Partitions that hold
 * the same binary get one context. */
hx_status hx_npu_publish(hx_compilation *c, hx_error *error);

#endif
