/* Rewrites a simplified float graph into an equivalent one that the NPU runs faster. Each rewrite is a lowering choice,
 * and has a file of its own. The legalizer and the quantizer run afterwards, so a rewrite may use any op at any rank.
 *
 * The result depends only on the graph and these options, never on data. The debugger relies on that to make the
 * rewritten weights again, so that a program need not store them beside its context. */
#ifndef HX_NPU_OPTIMIZE_OPTIMIZE_H
#define HX_NPU_OPTIMIZE_OPTIMIZE_H

#include "hexcast/compiler.h"
#include "ir/graph.h"
#include "npu/choices/choices.h"

typedef struct hx_optimize_options {
    hx_choices *choices;
    hx_precision precision; /* of the whole program; pins may give single nodes another */
    bool has_fp16;
    /* Optional. Says which nodes will run on the CPU, so that they are left alone. */
    bool (*stays_on_cpu)(const void *user, const hx_node *node);
    const void *user;
} hx_optimize_options;

/* Replaces *graph, which stays valid if this fails. Its inputs, outputs and variables keep their types. */
hx_status hx_optimize(hx_graph **graph, const hx_optimize_options *options, hx_error *error);

#endif
