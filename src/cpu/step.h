/* A step is one entry of a plan: a function and its state, whose work is counted in units that threads can share. */
#ifndef HX_CPU_STEP_H
#define HX_CPU_STEP_H

#include "ir/graph.h"

typedef size_t hx_cpu_slot; /* names a piece of memory; slot 0 means none, and its address is NULL */

/* How to repack a constant into a kernel's layout. Packing runs after planning, and then the source is paged out. */
typedef struct hx_cpu_packing {
    const hx_value *source;
    size_t bytes;
    void (*pack)(const void *layout, const hx_value *source, void *packed); /* `packed` is aligned, and not zeroed */
    /* The parameters of `pack`; they are copied. Packings with equal source data, function and layout bytes are made
     * only once, even across sibling plans. So the layout must hold everything that `pack` depends on, and no
     * padding. */
    const void *layout;
    size_t layout_size;
    bool reads_bytes; /* `pack` needs a byte for each value, so a source with two to a byte is unpacked for it */
} hx_cpu_packing;

typedef struct hx_cpu_worker {
    void *const *addresses; /* by slot */
    void *scratch;          /* private to this thread and aligned; its contents do not survive between calls */
} hx_cpu_worker;

static inline void *hx_cpu_address(const hx_cpu_worker *worker, hx_cpu_slot slot) { return worker->addresses[slot]; }

/* Computes the units from `first` up to `end`. How the units are shared among calls must not change the result. */
typedef void hx_cpu_step_fn(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end);

typedef struct hx_cpu_step {
    const char *kernel; /* its name in profiles */
    hx_cpu_step_fn *run;
    const void *state; /* copied into the plan when the step is added */
    size_t state_size;
    int64_t units;
    int64_t grain; /* the fewest units worth a separate call; fewer are used only to give every thread some work */
    double cycles; /* a rough cost on one core; a cheap step stays on the calling thread */
    size_t scratch_bytes;
    /* Optional, for a step of one node. If this is false for a run's data, as for an index that is out of range, the
     * interpreter computes the node instead, or reports the error. */
    bool (*applies)(const void *state, const hx_cpu_worker *worker);
} hx_cpu_step;

#endif
