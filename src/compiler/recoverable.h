/* A program keeps its NPU weights only in their context. The debugger needs them in the clear, and gets them back by
 * simplifying the same .pt2 again, and rounding those of 8 bits again. */
#ifndef HX_COMPILER_RECOVERABLE_H
#define HX_COMPILER_RECOVERABLE_H

#include "ir/module.h"

/* Lets the module's file leave out the large constants of a graph that is simplified and no more. */
hx_status hx_note_recoverable(hx_module *module, const hx_graph *simplified, hx_error *error);
/* Gives the partitions of a loaded graph their missing constants. */
hx_status hx_recover_constants(hx_graph *loaded, const hx_graph *imported, hx_error *error);

#endif
