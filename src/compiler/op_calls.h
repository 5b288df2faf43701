/* Lists a model's calls of one op, so that a body can be exported for each of them. */
#ifndef HX_COMPILER_OP_CALLS_H
#define HX_COMPILER_OP_CALLS_H

#include "compilation/compilation.h"

/* Adds "calls" to the report, from the .pt2 in `file`. `op` is as for --define-op. Each call has its "op" and its
 * "arguments" by name. An argument is a list, a string, a bool, an integer, or an object. The object is empty for None,
 * or holds "float_bits" (a double's, since JSON has no infinity), or "dtype", or for a tensor "dtype", "shape",
 * "complex" and "dynamic_axes". Sizes are the sample's. Devices and memory formats are left out. */
hx_status hx_report_op_calls(hx_compilation *c, hx_blob *file, const char *op, hx_error *error);

#endif
