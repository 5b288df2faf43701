/* Finds the range of each input and variable in which a compiled method is right, for the runtime to hold runs to. */
#ifndef HX_GUARD_GUARD_H
#define HX_GUARD_GUARD_H

#include "data/sample_set.h"
#include "ir/module.h"

typedef struct hx_guard_options {
    const hx_sample_set *samples; /* may be empty */
    bool are_calibration;         /* the method's encodings were measured on them */
    bool only_finite;             /* any finite number is allowed, since the caller watches for overflow itself */
    int threads;
} hx_guard_options;

/* For a method that has been placed. Guards that the legalizer gave to its integers can only get narrower. A method
 * that is all float32 gets none. */
hx_status hx_find_guards(hx_method *method, const hx_guard_options *options, hx_error *error);

#endif
