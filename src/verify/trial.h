/* A trial runs a compiled method and a reference graph on the same samples. This file runs the reference, and holds the
 * scores. scoring.h runs the whole trial. */
#ifndef HX_VERIFY_TRIAL_H
#define HX_VERIFY_TRIAL_H

#include "verify/divergence.h"
#include "verify/execution.h"
#include "verify/judge.h"
#include "verify/scales.h"
#include "verify/thresholds.h"

typedef enum hx_shortfall {
    HX_SHORTFALL_NONE,
    HX_SHORTFALL_SQNR,
    HX_SHORTFALL_SLICE,   /* the whole is good enough, but one row, column or channel is not */
    HX_SHORTFALL_UNEQUAL, /* integers or booleans differ, and near ties do not explain it */
    HX_SHORTFALL_KL,
    HX_SHORTFALL_TOP1 /* logits have another first choice where the reference is almost sure */
} hx_shortfall;

typedef struct hx_score {
    hx_floor floor;
    hx_shortfall shortfall;
    double db;        /* the SQNR that must reach the floor, with near ties allowed for */
    double direct_db; /* the plain SQNR, with no such allowance */
    hx_slice_score slice;
    size_t unequal_count, element_count;
    hx_divergence divergence; /* has no rows unless the output is logits */
    double kl_limit;
    bool is_within_own_rounding; /* it misses the floor, and is excused: see own_rounding.h */
} hx_score;

typedef struct hx_trial_options {
    const char *step; /* the name under which progress is reported */
    const hx_thresholds *thresholds;
    bool is_probe;         /* skip any call on which the reference fails or gives NaN */
    size_t unscored_count; /* this many final calls look only for NPU faults, and are not scored */
    hx_logits logits;
    int threads; /* for a large reference */
} hx_trial_options;

typedef struct hx_trial {
    hx_score *scores;     /* by output, once the trial is judged */
    double gradient_db;   /* of all gradient outputs together, or NAN */
    size_t scored_count;  /* how many calls were scored */
    void **first_results; /* the method's outputs for the first sample */

    const hx_graph *reference;
    const hx_sample_set *samples;
    hx_trial_options options;
    hx_arena arena;
    void **inputs, **expected, **variables;
    hx_scale *scales;
    hx_evaluator plan;    /* runs a large reference in place of the interpreter; has no graph until first used */
    bool was_passed_over; /* the latest call was skipped */
} hx_trial;

/* Free it after a failure too. */
hx_status hx_trial_init(hx_trial *trial, const hx_graph *reference, const hx_sample_set *samples,
                        const hx_trial_options *options, hx_error *error);
void hx_trial_free(hx_trial *trial);

/* Reads a sample into `inputs`, and starts the reference's sequence if it is the first of one. Samples go in order. */
hx_status hx_trial_read(hx_trial *trial, size_t index, bool *out_starts_sequence, hx_error *error);
/* Runs the reference on `inputs`, into `expected`. `observe` may be NULL. */
hx_status hx_trial_run_reference(hx_trial *trial, hx_observe_fn *observe, void *user, hx_error *error);

#endif
