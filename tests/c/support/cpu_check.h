/* Checks of the CPU back end against the reference interpreter. */
#ifndef HX_TESTS_CPU_CHECK_H
#define HX_TESTS_CPU_CHECK_H

#include "cpu/cpu.h"
#include "support/support.h"

/* The kernels that a run went through, as in "transpose gemm". */
typedef struct test_kernel_names {
    char text[512];
} test_kernel_names;

/* Runs a plan in an arena full of NaN, on buffers that are misaligned and have no byte to spare. `variables` and
 * `out_kernels` may be NULL. */
void **test_run_plan(test_context *t, const hx_graph *graph, const hx_cpu_plan *plan, int threads, void *const *inputs,
                     void *const *variables, test_kernel_names *out_kernels);

/* With every kernel set, the results must match the reference's, and be the same bytes on one thread and on three.
 * NULL inputs are random. Destroys the graph, and returns the kernels of the best set. */
test_kernel_names test_check_cpu(test_context *t, hx_graph *graph, void *const *inputs, double min_db);

#endif
