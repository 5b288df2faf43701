/* Quantizes a graph on a few samples and scores it on a few others, to see which form of a model quantizes best. */
#ifndef HX_QUANTIZE_FORM_TRIAL_H
#define HX_QUANTIZE_FORM_TRIAL_H

#include "quantize/quantizer.h"

typedef struct hx_trial_samples {
    hx_sample_set fitted, scored;
} hx_trial_samples;

typedef struct hx_form_trial {
    hx_weight_store store;
    hx_quantizer q;
    double db; /* the mean SQNR over the scored samples and the outputs */
} hx_form_trial;

/* Picks as many of a graph's samples as a trial can afford. The graph must have no state. */
hx_status hx_pick_trial_samples(hx_arena *arena, const hx_graph *graph, const hx_sample_set *all, hx_trial_samples *out,
                                hx_error *error);
/* Prepares a copy of the graph, and runs nothing yet. The trial may not move. End it even if this fails. */
hx_status hx_start_form_trial(hx_form_trial *trial, const hx_graph *graph, const hx_quantize_options *options,
                              const hx_trial_samples *samples, hx_error *error);
/* Calibrates the trial's quantizer, and sets `db`. */
hx_status hx_run_form_trial(hx_form_trial *trial, const hx_trial_samples *samples, hx_error *error);
/* Frees the trial and zeroes it. A zeroed trial may be ended again. */
void hx_end_form_trial(hx_form_trial *trial);

#endif
