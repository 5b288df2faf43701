/* What a family of steps sees of the planner.
 *
 * The planner offers each node, in order, to the families in plan.c; what none takes goes to the reference
 * interpreter. A family that declines must have changed nothing. One that accepts may absorb later nodes, and adds one
 * or more steps, each of which runs where the last node absorbed before it stood. Before adding a step it names the
 * memory that the step touches, and gets slots, which become addresses during a run.
 *
 * Reshapes, permutes, slices and expands are offered to nobody. A step may read through them as a view; they are
 * aliased or copied only if some step wants the dense value.
 *
 * Running out of memory sticks to the planner, so families need not check. */
#ifndef HX_CPU_PLANNER_H
#define HX_CPU_PLANNER_H

#include "cpu/isa.h"
#include "ir/graph.h"

typedef struct hx_cpu_planner hx_cpu_planner;
typedef bool hx_cpu_family_fn(hx_cpu_planner *planner, const hx_node *node);

const hx_cpu_isa *hx_cpu_planner_isa(const hx_cpu_planner *planner);

/* Fusing */

/* The node that alone needs `value`, and needs it once, if it is still free to be absorbed. Else NULL. */
const hx_node *hx_cpu_only_user(const hx_cpu_planner *planner, const hx_value *value);
void hx_cpu_absorb(hx_cpu_planner *planner, const hx_node *node);

/* Memory */

typedef size_t hx_cpu_slot; /* 0 is none, and its address is NULL */

/* These declare what the next step to be added touches. Data is dense, and aligned only to its element. */
hx_cpu_slot hx_cpu_read(hx_cpu_planner *planner, const hx_value *value); /* NULL gives 0 */
hx_cpu_slot hx_cpu_write(hx_cpu_planner *planner, const hx_value *value);
/* For a step that can leave gaps between runs of the last axis, and so write straight into a concatenation. */
hx_cpu_slot hx_cpu_write_rows(hx_cpu_planner *planner, const hx_value *value, int64_t *out_row_stride);
/* Whether one of those two put `part` straight into this concatenation. */
bool hx_cpu_is_inside(const hx_cpu_planner *planner, const hx_value *part, const hx_value *whole);
/* Aligned memory that all threads share, and that lasts through all the steps of this family's node. */
hx_cpu_slot hx_cpu_temporary(hx_cpu_planner *planner, size_t bytes);
/* Says that the next step reads each element of `input` only before it writes the same element of `output`. */
void hx_cpu_allow_in_place(hx_cpu_planner *planner, hx_cpu_slot output, hx_cpu_slot input);

/* A value as a strided window on another. */
typedef struct hx_cpu_view {
    const hx_value *base;
    int64_t offset, strides[HX_MAX_RANK]; /* in elements; an axis of length 1 has stride 0 */
    hx_cpu_slot slot;                     /* the base's, once hx_cpu_read_view has declared it */
} hx_cpu_view;

hx_cpu_view hx_cpu_dense_view(const hx_value *value);
/* Looks through as many reshapes, permutes, slices and expands as strides can express. */
hx_cpu_view hx_cpu_view_of(const hx_cpu_planner *planner, const hx_value *value);

static inline void hx_cpu_read_view(hx_cpu_planner *planner, hx_cpu_view *view) {
    view->slot = hx_cpu_read(planner, view->base);
}

/* A constant in the form that a kernel wants. It is made once planning is over, and the source is then paged out. */
typedef struct hx_cpu_packing {
    const hx_value *source;
    size_t bytes;
    void (*pack)(const void *layout, const hx_value *source, void *packed); /* `packed` is aligned, and not zeroed */
    /* Copied. Packings with the same source data, function and layout bytes are made once, even across sibling plans,
     * so the layout must hold all else that `pack` depends on, and have no padding. */
    const void *layout;
    size_t layout_size;
} hx_cpu_packing;

hx_cpu_slot hx_cpu_pack(hx_cpu_planner *planner, const hx_cpu_packing *packing);
/* Zeroed memory that lasts as long as the plan, for small tables. NULL when out of memory. */
void *hx_cpu_plan_memory(hx_cpu_planner *planner, size_t count, size_t size);

/* Steps */

typedef struct hx_cpu_worker {
    void *const *addresses; /* by slot */
    void *scratch;          /* this thread's own: aligned, and holding nothing from one call to the next */
} hx_cpu_worker;

static inline void *hx_cpu_address(const hx_cpu_worker *worker, hx_cpu_slot slot) { return worker->addresses[slot]; }

/* Computes the units from `first` up to `end`. How the units are shared among calls must not change the result. */
typedef void hx_cpu_step_fn(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end);

typedef struct hx_cpu_step {
    const char *kernel; /* its name in profiles */
    hx_cpu_step_fn *run;
    const void *state; /* copied */
    size_t state_size;
    int64_t units;
    int64_t grain; /* if a call has a cost of its own: how many units repay it. Each thread gets a call regardless */
    double cycles; /* a rough cost on one core; a cheap step stays on the calling thread */
    size_t scratch_bytes;
} hx_cpu_step;

void hx_cpu_add_step(hx_cpu_planner *planner, const hx_cpu_step *step);

#endif
