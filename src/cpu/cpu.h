/* The CPU back end. A plan is made once for a graph: it fuses nodes, packs weights and lays out one arena.
 * Running it allocates nothing. A plan is immutable, so any number of threads may run it, each in its own arena. */
#ifndef HX_CPU_CPU_H
#define HX_CPU_CPU_H

#include "reference/reference.h"

typedef struct hx_cpu_plan hx_cpu_plan;
typedef struct hx_cpu_pool hx_cpu_pool;

/* `threads` includes the calling thread; 0 means one thread for each fast core that this process may use. The host
 * must outlive the pool. A pool serves one run at a time. */
hx_status hx_cpu_pool_create(const hx_host *host, int threads, hx_cpu_pool **out_pool, hx_error *error);
int hx_cpu_pool_threads(const hx_cpu_pool *pool);
void hx_cpu_pool_destroy(hx_cpu_pool *pool);

typedef struct hx_cpu_options {
    const char *isa;      /* a kernel set by name, for tests; NULL: the best that this processor has */
    const bool *observed; /* optional, by value id: values to pass to `observe`, which prevents fusing them away */
    const hx_cpu_plan *const *siblings; /* longer-lived plans whose packed weights this plan may reuse */
    size_t sibling_count;
    bool maps_weights;  /* read weight matrices in place instead of packing them: slower, but no second copy */
    bool uses_bfloat16; /* a layer whose weight `meets_bfloat16` may round its input, to use bfloat16 instructions */
    /* Optional. Called just before a constant is packed or copied, so a checksum can share that read from memory. */
    void (*before_reading)(void *user, const hx_value *constant);
    void *user;
} hx_cpu_options;

/* The graph must outlive the plan. `options` may be NULL. */
hx_status hx_cpu_plan_create(const hx_graph *graph, const hx_cpu_options *options, hx_cpu_plan **out_plan,
                             hx_error *error);
void hx_cpu_plan_destroy(hx_cpu_plan *plan);
size_t hx_cpu_arena_bytes(const hx_cpu_plan *plan, int threads);
/* The name of the kernel set that a plan gets by default, such as "avx512". */
const char *hx_cpu_best_isa(void);

/* Computes an NPU partition. */
typedef hx_status hx_run_opaque_fn(void *user, const hx_node *node, const void *const *in, void *const *out,
                                   hx_error *error);

typedef struct hx_cpu_call {
    hx_cpu_pool *pool;
    void *arena; /* aligned to HX_ALIGNMENT; its contents need not survive between runs */
    const void *const *inputs;
    void *const *outputs;   /* none may be NULL or overlap another buffer; aligned to the element size */
    void *const *variables; /* one buffer for each variable of the graph, updated in place */
    hx_run_opaque_fn *run_opaque;
    void *opaque_user;
    const _Atomic bool *is_cancelled; /* optional: read before each step, and ends the run with HX_CANCELLED */
    hx_observe_fn *observe;           /* called on the calling thread, in graph order, for each observed value */
    /* Optional. Called after each step, with the first node that the step computes and the kernel's name. */
    void (*profile)(void *user, const hx_node *node, const char *kernel, double start_ms, double end_ms);
    void *user;
} hx_cpu_call;

hx_status hx_cpu_run(const hx_cpu_plan *plan, const hx_cpu_call *call, hx_error *error);

#endif
