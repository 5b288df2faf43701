/* Calls one method on a series of samples, in order: in a session here, or all at once on another machine. */
#ifndef HX_COMPILER_EXECUTION_H
#define HX_COMPILER_EXECUTION_H

#include "data/sample_set.h"
#include "runtime/program.h"
#include "tensorio/tensor_file.h"

typedef struct hx_remote {
    void *user;
    hx_engine npu_engine; /* what runs NPU partitions there */
    /* Gives a file with the method's outputs in order, each holding those of all the calls. */
    hx_status (*run)(void *user, const hx_module *module, size_t method, const hx_samples *samples,
                     hx_tensor_file *out_results, hx_error *error);
} hx_remote;

/* Start one with `{module, method, session}`, or without a session and with hx_execution_fetch. */
typedef struct hx_execution {
    const hx_module *module;
    size_t method;
    hx_session *session; /* the caller's */
    hx_tensor_file results;
    size_t calls;
} hx_execution;

/* Makes all the calls on the other machine. Free the execution after a failure too. */
hx_status hx_execution_fetch(hx_execution *execution, const hx_remote *remote, const hx_sample_set *samples,
                             hx_error *error);
void hx_execution_free(hx_execution *execution);

/* Before a sample that starts a sequence. Another machine has seen to that itself. */
void hx_execution_reset(hx_execution *execution);
/* Gives the results of the next sample, whose inputs these are. */
hx_status hx_execution_next(hx_execution *execution, const hx_input *inputs, hx_output *outputs, hx_error *error);

#endif
