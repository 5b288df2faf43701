/* Calls one compiled method on a set of samples, in order: here, or all at once on another machine. */
#ifndef HX_VERIFY_EXECUTION_H
#define HX_VERIFY_EXECUTION_H

#include "data/sample_set.h"
#include "formats/tensor_file.h"
#include "npu/prepare/preparer.h"

typedef struct hx_remote {
    void *user;
    hx_engine npu_engine; /* what runs NPU partitions there */
    /* Gives a file with the method's outputs in order, each holding those of all the calls. */
    hx_status (*run)(void *user, const hx_module *module, size_t method, const hx_samples *samples,
                     hx_tensor_file *out_results, hx_error *error);
} hx_remote;

/* A compiled method, and the means to run it. */
typedef struct hx_subject {
    const hx_module *module;
    size_t method;
    int threads;
    /* NPU partitions run by this function in the first `npu_calls` calls after any warm-up. In the other calls, the CPU
     * predicts them. */
    hx_run_opaque_fn *run_partition;
    void *user;
    size_t npu_calls;
    hx_preparer *preparer; /* for taps. With none, the CPU predicts the tapped partitions */
    const char *qnn_dir;
    const hx_remote *remote;               /* NULL: it runs here */
    const hx_graph *const *prelude_graphs; /* optional, by method: what runs in place of a prelude's float graphs */
} hx_subject;

static inline const hx_method *hx_subject_method(const hx_subject *subject) {
    return &subject->module->methods.items[subject->method];
}

typedef struct hx_execution {
    void **outputs; /* of the latest call */

    hx_subject subject;
    hx_sample_set samples;
    hx_arena arena;
    hx_evaluator evaluator;
    hx_tensor_file results; /* from another machine */
} hx_execution;

/* Free the execution after a failure too. */
hx_status hx_execution_open(hx_execution *execution, const hx_subject *subject, const hx_sample_set *samples,
                            hx_error *error);
void hx_execution_free(hx_execution *execution);
/* Makes the call of this index, whose inputs have been read already. */
hx_status hx_execution_run(hx_execution *execution, size_t index, void *const *inputs, bool starts_sequence,
                           hx_error *error);

#endif
