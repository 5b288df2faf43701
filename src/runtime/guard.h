/* Checks that a run's inputs and state lie in the ranges for which the method gives correct results. */
#ifndef HX_RUNTIME_GUARD_H
#define HX_RUNTIME_GUARD_H

#include "ir/module.h"

/* `data` is the contents of `value`, an input or a variable. Fails with HX_BAD_INPUT, and names the value. */
hx_status hx_guard_check(const hx_guard *guard, const hx_value *value, const void *data, hx_error *error);

#endif
