/* Calls one compiled method on each of a set of samples, on this machine or on a remote device. */
#ifndef HX_VERIFY_EXECUTION_H
#define HX_VERIFY_EXECUTION_H

#include "data/sample_set.h"
#include "formats/tensor_file.h"
#include "npu/prepare/preparer.h"

typedef struct hx_remote {
    void *user;
    hx_engine npu_engine; /* what runs NPU partitions on that device */
    /* Runs all the calls on the device. The result is a tensor file with one tensor per output, calls stacked. */
    hx_status (*run)(void *user, const hx_module *module, size_t method, const hx_samples *samples,
                     hx_tensor_file *out_results, hx_error *error);
} hx_remote;

/* The compiled method that is being checked, and what is needed to run it. */
typedef struct hx_subject {
    const hx_module *module;
    size_t method;
    int threads;
    /* Runs NPU partitions in the first `npu_calls` calls after the warm-up. In other calls the CPU predicts them. */
    hx_run_opaque_fn *run_partition;
    void *user;
    size_t npu_calls;
    hx_preparer *preparer; /* prepares partitions with added outputs (tap.h); if NULL, the CPU predicts them */
    const char *qnn_dir;
    const hx_remote *remote;               /* NULL to run on this machine */
    const hx_graph *const *prelude_graphs; /* optional, by method: the graph to run if that method fills the state */
} hx_subject;

static inline const hx_method *hx_subject_method(const hx_subject *subject) {
    return &subject->module->methods.items[subject->method];
}

typedef struct hx_execution {
    void **outputs; /* the outputs of the latest call */

    hx_subject subject;
    hx_sample_set samples;
    hx_arena arena;
    hx_evaluator evaluator;
    hx_tensor_file results; /* the outputs of all calls, if they ran remotely */
} hx_execution;

/* Free the execution after a failure too. */
hx_status hx_execution_open(hx_execution *execution, const hx_subject *subject, const hx_sample_set *samples,
                            hx_error *error);
void hx_execution_free(hx_execution *execution);
/* Runs call number `index`. The caller has already read that sample into `inputs`. */
hx_status hx_execution_run(hx_execution *execution, size_t index, void *const *inputs, bool starts_sequence,
                           hx_error *error);

#endif
