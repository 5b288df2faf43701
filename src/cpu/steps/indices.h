/* The indices of a gather or a scatter. They are checked by a step of their own, so the steps that use them cannot
 * fail, and a scatter never leaves state half written. */
#ifndef HX_CPU_STEPS_INDICES_H
#define HX_CPU_STEPS_INDICES_H

#include "cpu/planner.h"

typedef struct hx_cpu_indices {
    hx_cpu_slot slot;
    hx_dtype dtype;
    int64_t length; /* of the axis that they index */
} hx_cpu_indices;

/* Adds the step that checks a node's indices, and declares that the next step reads them. */
hx_cpu_indices hx_cpu_check_indices(hx_cpu_planner *planner, const hx_node *node);

static inline int64_t hx_cpu_index_at(const hx_cpu_indices *indices, const hx_cpu_worker *worker, int64_t which) {
    int64_t index = hx_load_int(indices->dtype, hx_cpu_address(worker, indices->slot), (size_t)which);
    return index < 0 ? index + indices->length : index;
}

#endif
