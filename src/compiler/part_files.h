/* Gathers the parts of a program for several chips. Each waits in a temporary file, so only one is ever in memory. */
#ifndef HX_COMPILER_PART_FILES_H
#define HX_COMPILER_PART_FILES_H

#include "hexcast/files.h"
#include "hxp/program_file.h"

/* Starts zeroed. */
typedef struct hx_part_files {
    hx_arena arena;
    hx_scratch *folder;
    HX_LIST(hx_blob *) mapped;
    HX_LIST(hx_part_source) sources;
} hx_part_files;

/* Adds the module as it is now. Its host must outlive `parts`. */
hx_status hx_add_part_file(hx_part_files *parts, const hx_module *module, bool wants_debug_file, hx_error *error);
/* An hx_write_program_fn, whose `user` is the hx_part_files. */
hx_status hx_write_part_files(void *user, hx_output_file *file, hx_debug_output *debug, hx_error *error);
void hx_part_files_free(hx_part_files *parts);

#endif
