/* Judges a choice of precisions on data that calibration did not see.
 *
 * The calibration data is cut into runs of calls. Each fold is calibrated without one run, and scored on that run. So
 * every call is scored, and the spread among the calls shows how far other data may differ. */
#ifndef HX_QUANTIZE_CROSS_VALIDATION_H
#define HX_QUANTIZE_CROSS_VALIDATION_H

#include "quantize/calibration.h"
#include "quantize/plan_scorer.h"

#define HX_MOST_FOLDS 4
/* With fewer distinct calls than this, their spread is unknown. Half as many will do if each is a batch. */
#define HX_FEWEST_VALIDATED_CALLS 8

typedef struct hx_fold {
    hx_calibration calibration;
    hx_plan_scorer *scorers; /* by method */
    bool is_given;           /* it is calibrated on all the data, and scored on the user's own inputs */
} hx_fold;

typedef struct hx_validator {
    hx_arena arena;
    hx_module *module;
    bool is_strict;
    double **floors_db; /* by method and output; NAN where any accuracy will do */
    hx_fold folds[HX_MOST_FOLDS + 1];
    size_t fold_count;
} hx_validator;

typedef struct hx_validation {
    /* Of the output that is nearest to missing its floor, or that misses it by most. */
    double sqnr_db, margin_db;
    double spread_db;     /* one standard error: how much lower as much new data may well score */
    double slack_db;      /* its SQNR less the margin and the floor: not negative if the precisions are enough */
    double *by_output_db; /* the SQNR of each output of the first method */
    size_t calls;         /* how many distinct calls were scored, of the method with fewest */
    bool is_reliable;     /* there were enough of them */
} hx_validation;

/* Calibrates the first fold, which is enough to measure costs. Without `is_strict`, data that is given for the
 * check replaces cross-validation, and the margin has one standard error in place of 95% confidence. Free the validator
 * even if this fails. */
hx_status hx_validator_init(hx_validator *v, hx_module *module, const hx_method_samples *samples,
                            const hx_quantize_options *options, bool is_strict, hx_error *error);
/* Calibrates the other folds. */
hx_status hx_validator_complete(hx_validator *v, hx_error *error);
void hx_validator_free(hx_validator *v);
/* Scores the plans that the folds' quantizers hold. `by_output_db` is allocated in `arena`. */
hx_status hx_validate(hx_validator *v, hx_arena *arena, hx_validation *out, hx_error *error);

#endif
