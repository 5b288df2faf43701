/* Keeps chosen nodes in float32 on the CPU, by giving them an `fp32_reason`. */
#ifndef HX_PASSES_FLOAT32_H
#define HX_PASSES_FLOAT32_H

#include "ir/builder.h"

/* The reason of the few nodes that are the runtime's own work around the NPU, such as checking an index. They are not
 * reported as nodes that the NPU could not take. Compare it by address. */
extern const char HX_RUNTIME_WORK[];

/* `reasons` goes by node id, and is NULL for a node that is left as it is. Replaces *graph if any is given. */
hx_status hx_keep_in_float32(hx_graph **graph, const char *const *reasons, hx_error *error);

static inline const char *hx_fp32_reason(const hx_node *node) {
    return node->sources ? node->sources->fp32_reason : NULL;
}

#endif
