/* To stay small, a program stores its large NPU weights only inside their QNN context, where we cannot read them. The
 * debugger needs them, so it imports, simplifies and optimizes the same .pt2 again, and quantizes the 8-bit ones again.
 */
#ifndef HX_COMPILER_RECOVERABLE_H
#define HX_COMPILER_RECOVERABLE_H

#include "ir/module.h"
#include "npu/optimize/optimize.h"

/* Marks the large constants of a freshly simplified graph, and those that optimizing makes of them, as ones that the
 * program's file may leave out. */
hx_status hx_note_recoverable(hx_module *module, const hx_graph *simplified, const hx_optimize_options *options,
                              hx_error *error);
/* Gives the partitions of a loaded graph their missing constants. */
hx_status hx_recover_constants(hx_graph *loaded, const hx_graph *imported, const hx_optimize_options *options,
                               hx_error *error);

#endif
