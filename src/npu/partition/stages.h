/* The stages of a compile that put nodes on the NPU. */
#ifndef HX_NPU_PARTITION_STAGES_H
#define HX_NPU_PARTITION_STAGES_H

#include "compilation/compilation.h"

/* Resolves the SoC, starts the worker and sets c->target. It runs before import, so that slips show at once. */
hx_status hx_npu_target_open(hx_compilation *c, hx_error *error);
void hx_npu_target_close(hx_compilation *c);

/* For an SoC: validates, partitions, prepares and recovers. Each partition becomes an HX_OPAQUE_NPU node, and each
 * node left outside is reported with its reason. */
hx_status hx_stage_place(hx_compilation *c, hx_error *error);
/* For an SoC, last of all: merges the methods' contexts so that they share weights, which the emulator cannot run. */
hx_status hx_stage_share_weights(hx_compilation *c, hx_error *error);

#endif
