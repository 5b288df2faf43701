/* Converts the contents of state between the model's float type and the narrower type in which a program stores it. */
#ifndef HX_DATA_STATE_TYPES_H
#define HX_DATA_STATE_TYPES_H

#include "ir/type.h"

/* The two types have one shape. If they differ, each is a float type or has a per-tensor encoding. */
void hx_convert_state(const hx_type *to, void *out, const hx_type *from, const void *in);

#endif
