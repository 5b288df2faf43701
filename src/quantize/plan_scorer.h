/* Scores a plan, which gives each node a precision: runs the quantized graph on the CPU, and compares its outputs with
 * the float graph's. The float outputs are computed once and kept. */
#ifndef HX_QUANTIZE_PLAN_SCORER_H
#define HX_QUANTIZE_PLAN_SCORER_H

#include "quantize/quantizer.h"
#include "verify/judge.h"

typedef struct hx_plan_scorer {
    const hx_quantizer *q;
    hx_sample_set samples;
    const double *thresholds_db; /* the SQNR that each output must reach; NAN where any accuracy will do */
    hx_arena arena;
    hx_judge judge;
    hx_value_list extra; /* the tensors that are scored although they are not outputs of the graph */
    void ***expected;    /* the float graph's results, by call and then by scored tensor */
} hx_plan_scorer;

/* If `thresholds_db` is NULL, state is scored as well as outputs. Free the scorer even if this fails. */
hx_status hx_plan_scorer_init(hx_plan_scorer *scorer, const hx_quantizer *q, const hx_sample_set *samples,
                              const double *thresholds_db, hx_error *error);
void hx_plan_scorer_free(hx_plan_scorer *scorer);
/* Gives the noise power of the worst output over the first `calls` samples, divided by the noise that the output's
 * threshold allows. So the plan is accurate enough if *out_noise is at most 1. */
hx_status hx_score_plan(hx_plan_scorer *scorer, const hx_precision *plan, size_t calls, double *out_noise,
                        hx_error *error);
/* Runs the quantizer's own plan on the samples, and gives the lowest SQNR of any float output or state. */
hx_status hx_measure_worst_db(const hx_quantizer *q, const hx_sample_set *samples, double *out_db, hx_error *error);

#endif
