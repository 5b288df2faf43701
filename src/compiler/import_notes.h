/* What a program keeps of its import: its batch axes, its image options, and --capacity and --frame-input. Those two
 * change the graph, so the debugger needs them to import the model in the same way. */
#ifndef HX_COMPILER_IMPORT_NOTES_H
#define HX_COMPILER_IMPORT_NOTES_H

#include "compilation/compilation.h"

hx_status hx_write_import_notes(hx_compilation *c, hx_error *error);
/* Sets the options that `program`, which must outlive them, was compiled with. */
hx_status hx_read_import_notes(hx_compilation *c, const hx_module *program, hx_error *error);

#endif
