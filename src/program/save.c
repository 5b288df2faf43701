#include "program/program_file.h"

hx_status hx_module_save(const hx_module *module, const char *path, hx_error *error) {
    hx_output_file file;
    HX_TRY(hx_output_open(&file, path, error));
    hx_status status = hx_module_write(module, &file, error);
    if (status == HX_OK) return hx_output_commit(&file, error);
    hx_output_discard(&file);
    return status;
}
