/* Runs a compiled method and a reference graph side by side on the same samples, and judges the outputs. */
#ifndef HX_COMPILER_TRIAL_H
#define HX_COMPILER_TRIAL_H

#include "compilation/compilation.h"
#include "compilation/judge.h"
#include "compiler/match.h"
#include "compiler/tap.h"

typedef struct hx_trial {
    const hx_graph *reference;
    const hx_sample_set *samples;
    const char *step; /* for progress */
    hx_arena arena;
    void **inputs, **expected, **variables;
    const hx_output *first_results; /* the session's, for the first sample, once it is judged */
    hx_judge judge;                 /* on the reference's outputs */
    const hx_port *ports;           /* the method's, once it is judged */
    bool judged_selections;
} hx_trial;

/* Free it after a failure too. */
hx_status hx_trial_init(hx_trial *trial, const hx_graph *reference, const hx_sample_set *samples, const char *step,
                        hx_error *error);
void hx_trial_free(hx_trial *trial);

/* Reads a sample into `inputs`. Samples go in order, and *out_reset says whether state starts afresh. */
hx_status hx_trial_read(hx_trial *trial, size_t index, bool *out_reset, hx_error *error);
/* Runs the reference on them, into `expected`. `observe` may be NULL. */
hx_status hx_trial_run_reference(hx_trial *trial, hx_observe_fn *observe, void *user, hx_error *error);

/* Runs the method on every sample, and judges its outputs. Where one that follows a selection scores less than
 * the compilation requires, it taps and judges the tensors before the selection too. */
hx_status hx_trial_judge(hx_trial *trial, const hx_compilation *c, hx_execution *execution,
                         const hx_tap_options *options, hx_error *error);
/* Puts an output's figures in its JSON entry, and returns the SQNR that counts. */
double hx_trial_report(const hx_trial *trial, size_t output, json_object *entry);

#endif
