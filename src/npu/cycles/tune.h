/* --tune: searches for the lowering choices with which one model takes the fewest simulated cycles. */
#ifndef HX_NPU_CYCLES_TUNE_H
#define HX_NPU_CYCLES_TUNE_H

#include "npu/choices/choices.h"

/* Compiles the model with choices->selected, as far as needed to give its cycles, and fills in choices->ruled. It is
 * called from several threads at once, and must use `host`, which cancels it when the time is up. */
typedef hx_status hx_try_selection_fn(const void *user, const hx_host *host, hx_choices *choices, double *out_cycles,
                                      hx_error *error);

typedef struct hx_tune_options {
    const hx_host *host;
    double seconds;
    int workers;        /* 0: one for each core */
    hx_selection given; /* the user's own choices, which are left alone, as are those that cost accuracy */
    hx_try_selection_fn *try_selection;
    const void *user;
} hx_tune_options;

typedef struct hx_tune_findings {
    hx_selection best; /* includes the given choices */
    double default_cycles, best_cycles;
    size_t tried;
    bool is_complete; /* no single change improves on `best`; if false, the time ran out first */
} hx_tune_findings;

hx_status hx_tune(const hx_tune_options *options, hx_tune_findings *out, hx_error *error);

#endif
