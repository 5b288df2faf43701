/* Holds a run's inputs and state to the ranges in which its method is right. */
#ifndef HX_RUNTIME_GUARD_H
#define HX_RUNTIME_GUARD_H

#include "ir/module.h"

/* `data` is the contents of `value`, an input or a variable. Fails with HX_BAD_INPUT, and names the value. */
hx_status hx_guard_check(const hx_guard *guard, const hx_value *value, const void *data, hx_error *error);

#endif
