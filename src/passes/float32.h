/* Keeps chosen nodes in float32 on the CPU, by giving them the constraint HX_NEEDS_FLOAT32. */
#ifndef HX_PASSES_FLOAT32_H
#define HX_PASSES_FLOAT32_H

#include "ir/builder.h"

/* For the NPU, a mask's huge fill value, such as -1e9, shrinks to this magnitude, and infinity to twice this. They stay
 * distinct, and any two still add up inside float16. */
#define HX_MASK_SENTINEL 15000.0f

/* `reasons[node id]` says why a node needs float32, or is NULL if it does not. Replaces *graph if any reason is set. */
hx_status hx_keep_in_float32(hx_graph **graph, const char *const *reasons, hx_error *error);

#endif
