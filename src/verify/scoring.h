/* Scores a compiled method against its reference. */
#ifndef HX_VERIFY_SCORING_H
#define HX_VERIFY_SCORING_H

#include "verify/trial.h"

/* Runs the method on every sample, and scores its outputs. If one falls short, it runs them again to see whether near
 * ties explain that, or whether the error is too small to matter. */
hx_status hx_score_trial(hx_trial *trial, const hx_subject *subject, hx_error *error);

#endif
