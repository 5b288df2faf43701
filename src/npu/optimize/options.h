/* What hx_optimize and each of its rewrites are given. */
#ifndef HX_NPU_OPTIMIZE_OPTIONS_H
#define HX_NPU_OPTIMIZE_OPTIONS_H

#include "hexcast/compiler.h"
#include "ir/graph.h"
#include "npu/choices/choices.h"

typedef struct hx_optimize_options {
    hx_choices *choices;
    hx_precision precision; /* of the whole program; pins may give single nodes another */
    /* Optional. Says which nodes will run on the CPU, so that they are left alone. */
    bool (*stays_on_cpu)(const void *user, const hx_node *node);
    const void *user;
} hx_optimize_options;

#endif
