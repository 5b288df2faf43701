/* The planner, as a family of steps sees it.
 *
 * The planner offers each node, in order, to the families in steps/families.h. A node that no family takes goes to the
 * reference interpreter. The family may absorb later nodes, and adds one or more steps. A step runs at the position of
 * the last node absorbed so far. Before adding a step, the family declares the memory that the step touches, and gets
 * slots, which become addresses during a run.
 *
 * Reshapes, permutes, slices and expands go to no family. A step may read through them as a view; they are aliased or
 * copied only if some step wants the dense value.
 *
 * A step can fail: see hx_cpu_fail. Add it while the node that can fail is the last one absorbed, so that errors and
 * writes to state keep the interpreter's order. The error names that node.
 *
 * The planner remembers running out of memory and fails at the end, so families need not check. */
#ifndef HX_CPU_PLANNER_H
#define HX_CPU_PLANNER_H

#include "cpu/isa.h"
#include "cpu/step.h"

typedef struct hx_cpu_planner hx_cpu_planner;

/* A family makes the steps for one kind of node, such as float32 attention or 8-bit pools. */
typedef struct hx_cpu_family {
    /* Looks only at the node, so lower.c can ask before planning, and gets the same answer on every processor. */
    bool (*takes)(const hx_node *node);
    void (*plan)(hx_cpu_planner *planner, const hx_node *node);
    /* Optional. A second test, which may look at nearby nodes and the kernel set. It passes quantized nodes. */
    bool (*suits)(const hx_cpu_planner *planner, const hx_node *node);
    bool takes_two_results; /* without this, the family is not offered a node such as a max pool with indices */
} hx_cpu_family;

const hx_cpu_isa *hx_cpu_planner_isa(const hx_cpu_planner *planner);
bool hx_cpu_maps_weights(const hx_cpu_planner *planner);  /* see hx_cpu_options */
bool hx_cpu_uses_bfloat16(const hx_cpu_planner *planner); /* likewise */

/* Fusing */

/* The node that uses `value`, if that is the value's only use and the node can still be absorbed. Otherwise NULL. */
const hx_node *hx_cpu_only_user(const hx_cpu_planner *planner, const hx_value *value);
/* The next node in the graph, or NULL. */
const hx_node *hx_cpu_node_after(const hx_cpu_planner *planner, const hx_node *node);
/* True if the caller asked to see the value, which then may not be fused away. */
bool hx_cpu_is_observed(const hx_cpu_planner *planner, const hx_value *value);
bool hx_cpu_is_planned(const hx_cpu_planner *planner, const hx_node *node);
void hx_cpu_absorb(hx_cpu_planner *planner, const hx_node *node);
/* Absorbs the only user of `value`, then the only user of its result, and so on up to the node that makes `last`. */
void hx_cpu_absorb_up_to(hx_cpu_planner *planner, const hx_value *value, const hx_value *last);

/* Memory */

/* hx_cpu_read and hx_cpu_write declare what the next step touches. Data is dense, and aligned only to its element. */
hx_cpu_slot hx_cpu_read(hx_cpu_planner *planner, const hx_value *value); /* NULL gives 0 */
hx_cpu_slot hx_cpu_write(hx_cpu_planner *planner, const hx_value *value);
/* Like hx_cpu_write, for a step that accepts a row stride. It can then write into a concatenation on the last axis. */
hx_cpu_slot hx_cpu_write_rows(hx_cpu_planner *planner, const hx_value *value, int64_t *out_row_stride);
/* True if hx_cpu_write or hx_cpu_write_rows placed `part` directly inside the concatenation `whole`. */
bool hx_cpu_is_inside(const hx_cpu_planner *planner, const hx_value *part, const hx_value *whole);
/* Aligned memory that all threads share. It lives through all the steps that are added for the current node. */
hx_cpu_slot hx_cpu_temporary(hx_cpu_planner *planner, size_t bytes);
/* Memory for something that a step computes from `value` alone, and that the value's later users can share, such as a
 * rounded copy. True if an earlier step has computed this `kind` already. Otherwise the next step must. */
bool hx_cpu_derived(hx_cpu_planner *planner, const hx_value *value, const char *kind, size_t bytes,
                    hx_cpu_slot *out_slot);
/* Declares that the next step touches a slot, which it returns. */
hx_cpu_slot hx_cpu_touch_slot(hx_cpu_planner *planner, hx_cpu_slot slot);
/* Lets `output` reuse the memory of `input`. The next step must read each input element before overwriting it. */
void hx_cpu_allow_in_place(hx_cpu_planner *planner, hx_cpu_slot output, hx_cpu_slot input);

/* A value described as an offset and strides into another value, its base. */
typedef struct hx_cpu_view {
    const hx_value *base;
    int64_t offset, strides[HX_MAX_RANK]; /* in elements; an axis of length 1 has stride 0 */
    hx_cpu_slot slot;                     /* the slot of `base`, set by hx_cpu_read_view */
} hx_cpu_view;

hx_cpu_view hx_cpu_dense_view(const hx_value *value);
/* Looks through as many reshapes, permutes, slices and expands as strides can express. */
hx_cpu_view hx_cpu_view_of(const hx_cpu_planner *planner, const hx_value *value);

/* A view of a permute's operand whose strides lead into the permute's dense result, for a step that writes it there. */
hx_cpu_view hx_cpu_view_into(const hx_node *permute);
static inline void hx_cpu_read_view(hx_cpu_planner *planner, hx_cpu_view *view) {
    view->slot = hx_cpu_read(planner, view->base);
}

/* The slot of a weight in a kernel's layout. A constant is packed once. Any other source, such as a weight in training,
 * is packed in each run by a step of its own. */
hx_cpu_slot hx_cpu_pack(hx_cpu_planner *planner, const hx_cpu_packing *packing);
/* Returns how often this was called for the value before. */
int hx_cpu_count_use(hx_cpu_planner *planner, const hx_value *value);
/* Zeroed memory that lasts as long as the plan, for small tables. NULL when out of memory. */
void *hx_cpu_plan_memory(hx_cpu_planner *planner, size_t count, size_t size);

/* Steps */

void hx_cpu_add_step(hx_cpu_planner *planner, const hx_cpu_step *step);
/* `state` points to the step's struct. The remaining arguments set members of hx_cpu_step, such as `.units = rows`. */
#define HX_ADD_STEP(planner, kernel, run, state, ...) \
    hx_cpu_add_step(planner, &(hx_cpu_step){kernel, run, state, sizeof *(state), __VA_ARGS__})

#endif
