/* A step is one entry of a plan: a function and its state, whose work is counted in units that threads can share. */
#ifndef HX_CPU_STEP_H
#define HX_CPU_STEP_H

#include <stdatomic.h>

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
    atomic_bool *failed;    /* see hx_cpu_fail */
} hx_cpu_worker;

/* Fails the run, from a step that has met bad data such as an index out of range. The step's other units may still
 * run, but no later step does. A step that may write a variable in place must not fail: an earlier step checks its data
 * instead. */
static inline void hx_cpu_fail(const hx_cpu_worker *worker) {
    atomic_store_explicit(worker->failed, true, memory_order_relaxed);
}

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
    /* For a step that calls hx_cpu_fail. It is called on one thread, after the units, and returns the interpreter's
     * error for the first bad element. So the message does not depend on which thread met which element. */
    hx_status (*explain)(const void *state, const hx_cpu_worker *worker, hx_error *error);
} hx_cpu_step;

#endif
