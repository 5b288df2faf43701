/* The .hxp format, described in docs/format.md. The reader is part of the runtime; the writer is not. */
#ifndef HX_HXP_PROGRAM_FILE_H
#define HX_HXP_PROGRAM_FILE_H

#include "base/file.h"
#include "ir/module.h"

/* The key of the note under which a program keeps its compile report. */
#define HX_REPORT_NOTE "report"

bool hx_is_program_file(const void *data, size_t size);

/* Fills an empty module, whose constants and contexts then point into `file`. Checks the structure's checksum and every
 * node's shape rule, and with `check_data` the weights' and contexts' checksums. Free the module even on failure. */
hx_status hx_module_read(hx_blob *file, bool check_data, hx_module *module, hx_error *error);

/* An NPU context holds its weights in a form that only QNN reads. The debugger needs them too, so those that it cannot
 * rebuild from the model go into a second file, with this added to the program's name. No run reads that file. */
#define HX_DEBUG_FILE_SUFFIX ".debug"
bool hx_needs_debug_file(const hx_blob *file);
/* Like hx_module_read, with the weights from the program's debug file too. */
hx_status hx_module_read_with(hx_blob *file, hx_blob *debug_file, bool check_data, hx_module *module, hx_error *error);

/* Equal constants are stored once. I/O errors are reported later, by hx_output_commit. */
hx_status hx_module_write(const hx_module *module, hx_output_file *file, hx_error *error);
/* Like hx_module_write, but may write a debug file at `debug_path`. If it needs none, it removes an old one there. */
hx_status hx_module_write_with(const hx_module *module, hx_output_file *file, const char *debug_path,
                               hx_output_options debug_options, hx_error *error);
/* Opens the file, writes the module, and commits the file. */
hx_status hx_module_save(const hx_module *module, const char *path, hx_error *error);
hx_status hx_module_save_with(const hx_module *module, const char *path, hx_output_options options, hx_error *error);

#endif
