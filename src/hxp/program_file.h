/* The .hxp format, described in docs/format.md. The reader is part of the runtime; the writer is not. */
#ifndef HX_HXP_PROGRAM_FILE_H
#define HX_HXP_PROGRAM_FILE_H

#include "base/file.h"
#include "hxp/part.h"

/* The key of the note under which a program keeps its compile report. */
#define HX_REPORT_NOTE "report"

bool hx_is_program_file(const void *data, size_t size);
/* Checks each part's header and checksum. There is at least one part. */
hx_status hx_list_parts(hx_arena *arena, hx_blob *file, hx_parts *out, hx_error *error);

/* Fills an empty module from the file's first part. Its constants and contexts then point into `file`. Checks the
 * structure's checksum and every node's shape rule, and with `check_data` the weights' and contexts' checksums. Free
 * the module even on failure. */
hx_status hx_module_read(hx_blob *file, bool check_data, hx_module *module, hx_error *error);

/* An NPU context holds its weights in a form that only QNN reads. The debugger needs them too, so those that it cannot
 * rebuild from the model go into a second file, with this added to the program's name. No run reads that file. */
#define HX_DEBUG_FILE_SUFFIX ".debug"
static inline bool hx_needs_debug_file(const hx_part *part) { return part->header.flags & HX_FILE_HAS_DEBUG_FILE; }
/* Like hx_module_read, for any part, whose arena must outlive the module. `debug_file` may be NULL. */
hx_status hx_module_read_part(const hx_part *part, hx_blob *debug_file, bool check_data, hx_module *module,
                              hx_error *error);

/* Equal constants are stored once. I/O errors are reported later, by hx_output_commit. */
hx_status hx_module_write(const hx_module *module, hx_output_file *file, hx_error *error);

/* A program's debug file while it is being written. */
typedef struct hx_debug_output {
    const char *path; /* NULL if the program can have none */
    hx_output_options options;
    hx_output_file file;
    bool is_open;
} hx_debug_output;

/* Like hx_module_write, but also writes the debug file, if the program needs one. */
hx_status hx_module_write_with(const hx_module *module, hx_output_file *file, hx_debug_output *debug, hx_error *error);

/* A part, and the debug file of the file that it is in, or NULL. */
typedef struct hx_part_source {
    const hx_part *part;
    const hx_blob *debug_file;
} hx_part_source;

/* Writes these parts, from any files, as one program. Equal data is stored once. If a part needs a debug file and has
 * none, so does the result. */
hx_status hx_write_parts(const hx_host *host, const hx_part_source *sources, size_t count, hx_output_file *file,
                         hx_debug_output *debug, hx_error *error);

/* Opens a program's file, calls `write`, and commits the file and its debug file. An old debug file that is no longer
 * needed is removed. `private_as` is as in hx_output_options. */
typedef hx_status hx_write_program_fn(void *user, hx_output_file *file, hx_debug_output *debug, hx_error *error);
hx_status hx_save_program(const hx_host *host, const char *path, hx_strings private_as, hx_write_program_fn *write,
                          void *user, hx_error *error);

/* Opens the file, writes the module, and commits the file. */
hx_status hx_module_save(const hx_module *module, const char *path, hx_error *error);

#endif
