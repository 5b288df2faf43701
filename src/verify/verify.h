/* The check that ends every compile. It runs each method beside the interpreter, on its samples and on probes.
 *
 * The scores say what the precision costs. Whether the NPU computes as it should is a separate question, which the
 * caller's `emulate` functions answer for each partition as it runs: see prediction.h. */
#ifndef HX_VERIFY_VERIFY_H
#define HX_VERIFY_VERIFY_H

#include "data/state_flow.h"
#include "verify/trial.h"

#define HX_DEFAULT_EMULATOR_BUDGET_S 90.0

typedef struct hx_verify_options {
    const hx_module *module;
    const hx_thresholds *thresholds;
    int threads;
    /* With no `emulate`, the CPU predicts every NPU partition. `emulate_blocks` serves a method that is too large for
     * the budget: it gives the CPU's prediction, and tries the partition's distinct blocks on the emulator. */
    hx_run_opaque_fn *emulate, *emulate_blocks;
    void *user;
    double budget_s; /* of estimated emulator time, for each method */
    hx_preparer *preparer;
    const char *qnn_dir;
} hx_verify_options;

/* What is found for one method. The arrays go by output, and are NULL if no call was scored. */
typedef struct hx_method_findings {
    const hx_score *scores;       /* on its samples */
    const hx_score *probe_scores; /* on probes, against the default floors */
    double gradient_db;           /* NAN for a method without gradients */
    const char *why_unverified;   /* or NULL */
    size_t emulated_calls, probe_count;
    bool sample_is_flat;
    double whole_call_s; /* the estimate for one call on the emulator, if that was over the budget; else 0 */
} hx_method_findings;

/* `reference` is the method's graph as it was imported. The findings are allocated in `arena`. */
hx_status hx_verify_method(const hx_verify_options *options, size_t method, const hx_graph *reference,
                           const hx_method_samples *samples, hx_arena *arena, hx_method_findings *out, hx_error *error);

#endif
