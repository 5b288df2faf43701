/* A model that came with quantized activations is chaotic: one last bit rounds a number the other way, and a few layers
 * later every rounding differs. So two correct runs of it may differ by as much as each does from a run that does not
 * round. A floor that the user did not ask for allows for that. */
#ifndef HX_VERIFY_OWN_ROUNDING_H
#define HX_VERIFY_OWN_ROUNDING_H

#include "verify/trial.h"

/* If a score of the trial falls short, measures what the reference's rounding costs, and excuses as much. */
hx_status hx_allow_for_own_rounding(hx_trial *trial, const hx_subject *subject, hx_error *error);

#endif
