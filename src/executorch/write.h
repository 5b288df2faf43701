/* Writes methods that have delegates and moves, but no kernels or lists, as a .pte file. */
#ifndef HX_EXECUTORCH_WRITE_H
#define HX_EXECUTORCH_WRITE_H

#include "base/file.h"
#include "import/pte/program.h"

/* Write errors are left for the file's commit to report. */
hx_status hx_pte_write(const hx_pte_method *methods, size_t count, hx_arena *arena, hx_output_file *file,
                       hx_error *error);

#endif
