#include <stdio.h>
#include <unistd.h>

#include "hxp/writer/container.h"

static hx_status finish_debug_file(const hx_host *host, hx_debug_output *debug, hx_status program_status,
                                   hx_error *error) {
    if (debug->is_open && program_status == HX_OK) return hx_output_commit(&debug->file, error);
    if (debug->is_open) hx_output_discard(&debug->file);
    if (program_status == HX_OK && debug->path && hx_is_debug_file(host, debug->path)) unlink(debug->path);
    return program_status;
}

/* The debug file gets no wider read permissions than the program. A pipe has no place beside it for a debug file. */
hx_status hx_save_program(const hx_host *host, const char *path, hx_strings private_as, hx_write_program_fn *write,
                          void *user, hx_error *error) {
    hx_output_file file;
    HX_TRY(hx_output_open_with(&file, path, (hx_output_options){private_as}, error));
    char debug_path[HX_MAX_PATH + sizeof HX_DEBUG_FILE_SUFFIX];
    snprintf(debug_path, sizeof debug_path, "%s" HX_DEBUG_FILE_SUFFIX, path);
    const char *program = file.temporary_path;
    hx_debug_output debug = {*program ? debug_path : NULL, {{&program, 1}}};
    hx_status status = write(user, &file, &debug, error);
    if (status == HX_OK)
        status = hx_output_commit(&file, error);
    else
        hx_output_discard(&file);
    return finish_debug_file(host, &debug, status, error);
}

static hx_status write_module(void *module, hx_output_file *file, hx_debug_output *debug, hx_error *error) {
    (void)debug;
    return hx_module_write(module, file, error);
}

hx_status hx_module_save(const hx_module *module, const char *path, hx_error *error) {
    return hx_save_program(module->ir.arena.host, path, (hx_strings){0}, write_module, (void *)module, error);
}
