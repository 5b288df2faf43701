/* Finds the range of each input and variable in which a compiled method is right. Other values are refused. */
#ifndef HX_GUARD_GUARD_H
#define HX_GUARD_GUARD_H

#include "data/sample_set.h"
#include "ir/module.h"

typedef struct hx_guard_options {
    const hx_sample_set *samples; /* may be empty */
    bool are_calibration;         /* true if the method was calibrated on these samples */
    bool only_finite;             /* any finite number is allowed, since the caller watches for overflow itself */
    int threads;
} hx_guard_options;

/* Sets method->guards, unless the method is all float32. Call after partitioning. Existing guards only get narrower. */
hx_status hx_find_guards(hx_method *method, const hx_guard_options *options, hx_error *error);

#endif
