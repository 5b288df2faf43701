/* A model that came with quantized activations is chaotic: one last bit rounds a number the other way, and a few layers
 * later every rounding differs. So two correct runs of it may differ by as much as each does from a run that does not
 * round. So a program that misses a default floor is also judged against the run that does not round. */
#ifndef HX_VERIFY_OWN_ROUNDING_H
#define HX_VERIFY_OWN_ROUNDING_H

#include "verify/trial.h"

/* Excuses a score that falls short, if the program is as close to the model without its rounding as the model is. */
hx_status hx_allow_for_own_rounding(hx_trial *trial, const hx_subject *subject, hx_error *error);

#endif
