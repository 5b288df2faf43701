/* Stores in a program's notes how it was optimized and lowered, so that the debugger can do both again. */
#ifndef HX_COMPILER_LOWERING_NOTES_H
#define HX_COMPILER_LOWERING_NOTES_H

#include "ir/module.h"
#include "npu/optimize/optimize.h"

hx_status hx_store_lowering(hx_module *module, const hx_optimize_options *options, hx_error *error);
/* Reads those notes into `options` and `options->choices`, and sets the program's `fuses_activations`. The precision
 * stays 0 if the program was not optimized. */
hx_status hx_restore_lowering(const hx_module *program, hx_optimize_options *options, hx_error *error);

#endif
