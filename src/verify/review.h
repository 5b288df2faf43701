/* Rescores outputs that miss their minimum SQNR, to see whether near ties or a negligible error explain the miss. */
#ifndef HX_VERIFY_REVIEW_H
#define HX_VERIFY_REVIEW_H

#include "verify/trial.h"

hx_score hx_score_output(const hx_judge *judge, size_t output, hx_floor floor);

/* If an output misses its minimum SQNR, reruns the samples and corrects the scores. `is_scored` has a flag for each
 * call. `is_narrow` says that the method's precision is below float32. `judge` cannot be used afterwards. */
hx_status hx_review_scores(hx_trial *trial, const hx_subject *subject, hx_judge *judge, const bool *is_scored,
                           bool is_narrow, hx_error *error);

#endif
