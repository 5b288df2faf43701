/* The files that a compile or a comparison reads, and what follows from them for the files that it writes. */
#ifndef HX_COMPILER_PATHS_H
#define HX_COMPILER_PATHS_H

#include "base/file.h"
#include "compilation/compilation.h"

/* hx_check_output for each of `outputs`, against the others, the files that c->options name, and `also_read`. Entries
 * of both lists may be NULL. */
hx_status hx_check_outputs(hx_compilation *c, hx_strings outputs, hx_strings also_read, hx_error *error);

/* Opens the program's file, which is as private as the files that its weights come from. */
hx_status hx_open_program_output(hx_compilation *c, hx_output_file *file, hx_error *error);

#endif
