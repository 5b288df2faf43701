/* Rescores outputs that miss their floor, to see whether near ties or a negligible error explain the miss. */
#ifndef HX_VERIFY_REVIEW_H
#define HX_VERIFY_REVIEW_H

#include "verify/trial.h"

hx_score hx_score_output(const hx_judge *judge, size_t output, hx_floor floor);

/* If an output misses its floor, runs the samples again with the method tapped, and corrects the scores. `is_scored`
 * has a flag for each call. `is_narrow` is true below float32. The trial's judge cannot be used afterwards. */
hx_status hx_review_scores(hx_trial *trial, const hx_subject *subject, hx_judge *judge, const bool *is_scored,
                           bool is_narrow, hx_error *error);

#endif
