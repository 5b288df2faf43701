/* Scores a plan, which gives each node a precision: runs the quantized graph on the CPU, and compares its outputs with
 * the float graph's. The float outputs are computed once and kept. */
#ifndef HX_QUANTIZE_PLAN_SCORER_H
#define HX_QUANTIZE_PLAN_SCORER_H

#include "quantize/quantizer.h"
#include "verify/judge.h"

/* A scored tensor, or one piece of it: see judge.h. */
typedef struct hx_scored_part {
    size_t output;
    bool is_piece;
    const hx_sqnr *sums; /* in the judge */
} hx_scored_part;

typedef struct hx_plan_scorer {
    const hx_quantizer *q;
    hx_sample_set samples;
    HX_LIST(hx_scored_part) parts; /* an output that comes from a selection is scored by what it is selected from */
    hx_sqnr *scores;               /* by call and then by part; set by hx_score_plan */
    uint64_t *hashes;              /* by call: of its inputs and its float results, so that a repeated call shows */

    hx_arena arena;
    hx_judge judge;
    hx_value_list extra; /* the tensors that are scored although they are not outputs of the graph */
    void ***expected;    /* the float graph's results, by call and then by scored tensor */
} hx_plan_scorer;

/* Free the scorer even if this fails. */
hx_status hx_plan_scorer_init(hx_plan_scorer *scorer, const hx_quantizer *q, const hx_sample_set *samples,
                              bool scores_state, hx_error *error);
void hx_plan_scorer_free(hx_plan_scorer *scorer);
/* Runs the plan that the quantizer holds, and scores each call apart. */
hx_status hx_score_plan(hx_plan_scorer *scorer, hx_error *error);
/* Runs the quantizer's own plan on the samples, and gives the lowest SQNR of any float output or state. */
hx_status hx_measure_worst_db(const hx_quantizer *q, const hx_sample_set *samples, double *out_db, hx_error *error);

#endif
