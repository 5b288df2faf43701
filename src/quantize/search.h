/* Chooses the cheapest precisions that reach an accuracy, by measuring candidates on the CPU. */
#ifndef HX_QUANTIZE_SEARCH_H
#define HX_QUANTIZE_SEARCH_H

#include "quantize/quantizer.h"
#include "verify/judge.h"

/* Measures plans against the float graph, whose results it keeps. */
typedef struct hx_trials {
    const hx_quantizer *q;
    hx_sample_set samples;
    const double *thresholds_db; /* by output; NAN where any accuracy will do */
    hx_arena arena;
    hx_judge judge;
    hx_value_list extra; /* the judged tensors that are no outputs */
    void ***expected;    /* [call][judged tensor] */
} hx_trials;

/* With no thresholds, state is judged too. Free it after a failure too. */
hx_status hx_trials_init(hx_trials *trials, const hx_quantizer *q, const hx_sample_set *samples,
                         const double *thresholds_db, hx_error *error);
void hx_trials_free(hx_trials *trials);
/* The worst SQNR among the float outputs and state, under the quantizer's own plan, on its first calls. */
hx_status hx_measure_worst_db(const hx_quantizer *q, size_t calls, double *out_db, hx_error *error);
/* The worst output's noise over the first `calls` samples, as a multiple of what its threshold allows. */
hx_status hx_try_plan(hx_trials *trials, const hx_precision *plan, size_t calls, double *out_noise, hx_error *error);

/* Raises the w8a8 nodes of `plan` that no pin names, as little as it takes. Nodes made from one PyTorch node move
 * together, so that pins can say the same. If even float misses the thresholds, everything is raised to it. */
hx_status hx_search_plan(hx_trials *trials, hx_precision *plan, hx_error *error);

/* Work, as a multiple of the same graph's at w8a8. */
double hx_relative_cost(const hx_quantizer *q, const hx_precision *plan);

#endif
