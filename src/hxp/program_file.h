/* The .hxp format, described in docs/format.md. The reader is part of the runtime; the writer is not. */
#ifndef HX_HXP_PROGRAM_FILE_H
#define HX_HXP_PROGRAM_FILE_H

#include "base/file.h"
#include "ir/module.h"

bool hx_is_program_file(const void *data, size_t size);

/* Fills an empty module, whose constants and contexts then refer into `file`. Checks the structure's checksum and
 * every node's shape rule; with `check_data`, the bulk data's checksums too. Free the module after a failure too. */
hx_status hx_module_read(hx_blob *file, bool check_data, hx_module *module, hx_error *error);

/* Equal constants are stored once. Write errors are left for the file's commit to report. */
hx_status hx_module_write(const hx_module *module, hx_output_file *file, hx_error *error);
/* The same, from opening the file to its commit. */
hx_status hx_module_save(const hx_module *module, const char *path, hx_error *error);

#endif
