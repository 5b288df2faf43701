#include "hxp/program_file.h"

hx_status hx_module_save_with(const hx_module *module, const char *path, hx_output_options options, hx_error *error) {
    hx_output_file file;
    HX_TRY(hx_output_open_with(&file, path, options, error));
    hx_status status = hx_module_write(module, &file, error);
    if (status == HX_OK) return hx_output_commit(&file, error);
    hx_output_discard(&file);
    return status;
}

hx_status hx_module_save(const hx_module *module, const char *path, hx_error *error) {
    return hx_module_save_with(module, path, (hx_output_options){0}, error);
}
