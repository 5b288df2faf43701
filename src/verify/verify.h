/* The check that ends every compile. It runs each method beside the interpreter, on its samples and on probes.
 *
 * The scores say what the precision costs. Whether the NPU computes as it should is a separate question, which the
 * caller's hx_emulator answers for each partition as it runs: see prediction.h. */
#ifndef HX_VERIFY_VERIFY_H
#define HX_VERIFY_VERIFY_H

#include "data/state_flow.h"
#include "import/import.h"
#include "verify/trial.h"

/* How NPU partitions run. If `run` is NULL, the CPU predicts their results. */
typedef struct hx_emulator {
    hx_run_opaque_fn *run;
    /* Replaces `run` for a method over the time budget: the CPU predicts, and each distinct block is emulated once. */
    hx_run_opaque_fn *run_blocks;
    void *user;
    hx_preparer *preparer;
    const char *qnn_dir;
} hx_emulator;

typedef struct hx_verify_options {
    const hx_module *module;
    const hx_imported *imported;      /* by method: its graph is the reference */
    const hx_method_samples *samples; /* by method */
    const hx_thresholds *thresholds;
    int threads;
    double budget_s; /* the estimated emulator time that each method may use */
    hx_emulator emulator;
    hx_logits logits;
} hx_verify_options;

/* What is found for one method. The arrays are indexed by output, and are NULL if no call was scored. */
typedef struct hx_method_findings {
    const hx_score *scores;       /* on its samples */
    const hx_score *probe_scores; /* on probes, against the default floors */
    double gradient_db;           /* NAN for a method without gradients */
    const char *why_unverified;   /* NULL if the method was verified */
    size_t emulated_calls, probe_count;
    bool sample_is_flat;
    double whole_call_s; /* the estimate for one call on the emulator, if that was over the budget; else 0 */
    size_t emulated_blocks, skipped_blocks; /* for a method over the budget; the caller fills these in */
} hx_method_findings;

/* The findings are allocated in the module's arena. */
typedef struct hx_verify_findings {
    hx_method_findings *methods; /* NULL if nothing was run */
    const char *why_not_run;     /* set if this machine cannot run the program */
} hx_verify_findings;

hx_status hx_verify(const hx_verify_options *options, hx_verify_findings *out, hx_error *error);

#endif
