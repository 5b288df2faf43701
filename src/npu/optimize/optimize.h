/* Rewrites a simplified float graph into an equivalent one that the NPU runs faster. Each rewrite is a lowering choice,
 * and has a file of its own. The legalizer and the quantizer run afterwards, so a rewrite may use any op at any rank.
 *
 * The result depends only on the graph and these options, never on data. The debugger relies on that to make the
 * rewritten weights again, so that a program need not store them beside its context. */
#ifndef HX_NPU_OPTIMIZE_OPTIMIZE_H
#define HX_NPU_OPTIMIZE_OPTIMIZE_H

#include "npu/optimize/options.h"

/* Replaces *graph, which stays valid if this fails. Its inputs, outputs and variables keep their types. */
hx_status hx_optimize(hx_graph **graph, const hx_optimize_options *options, hx_error *error);

#endif
