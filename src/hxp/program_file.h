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

/* A program's debug file while it is being written. Set `path` and `options`, and zero the rest. */
typedef struct hx_debug_output {
    const char *path; /* NULL if the program can have none */
    hx_output_options options;
    hx_output_file file;
    bool is_open;
} hx_debug_output;

/* Like hx_module_write, but also writes the debug file, if the program needs one. */
hx_status hx_module_write_with(const hx_module *module, hx_output_file *file, hx_debug_output *debug, hx_error *error);
/* Call this after the program's own commit, with its status. If that succeeded, this commits the debug file, or removes
 * an old one that is no longer needed. Otherwise it leaves the old one, and returns the status. */
hx_status hx_finish_debug_output(const hx_host *host, hx_debug_output *debug, hx_status program_status,
                                 hx_error *error);

/* Opens the file, writes the module, and commits the file. */
hx_status hx_module_save(const hx_module *module, const char *path, hx_error *error);
hx_status hx_module_save_with(const hx_module *module, const char *path, hx_output_options options, hx_error *error);

#endif
