/* Scores an output, and takes a second look at one that falls short, so that the check raises no false alarm. */
#ifndef HX_VERIFY_REVIEW_H
#define HX_VERIFY_REVIEW_H

#include "verify/trial.h"

hx_score hx_score_output(const hx_judge *judge, size_t output, hx_floor floor);

/* If any of the trial's scores is in doubt, runs the samples again with the method tapped, and corrects the scores.
 * `is_scored` goes by call. `is_narrow` says that the method computes in less than float32. The judge is used up. */
hx_status hx_review_scores(hx_trial *trial, const hx_subject *subject, hx_judge *judge, const bool *is_scored,
                           bool is_narrow, hx_error *error);

#endif
