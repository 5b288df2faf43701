/* Runs a graph on the CPU back end without a program or session, for calibration, range measurement and tests. */
#ifndef HX_RUNTIME_EVALUATOR_H
#define HX_RUNTIME_EVALUATOR_H

#include "cpu/cpu.h"

typedef struct hx_evaluator {
    void **inputs; /* fill these before each run */
    void **outputs, **variables;
    hx_run_opaque_fn *run_partition; /* set these two if the graph has NPU partitions */
    void *partition_user;

    const hx_graph *graph;
    hx_arena buffers;
    hx_cpu_plan *plan;
    hx_cpu_pool *pool;
    void *arena;
} hx_evaluator;

/* The graph must outlive the evaluator. `options` may be NULL. Free the evaluator even on failure. */
hx_status hx_evaluator_init(hx_evaluator *evaluator, const hx_graph *graph, const hx_cpu_options *options, int threads,
                            hx_error *error);
/* `observe` receives the values marked in options->observed. It may be NULL if none are marked. */
hx_status hx_evaluator_run(hx_evaluator *evaluator, hx_observe_fn *observe, void *user, hx_error *error);
void hx_evaluator_free(hx_evaluator *evaluator);

#endif
