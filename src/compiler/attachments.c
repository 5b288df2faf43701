#include "compiler/attachments.h"

#include <string.h>

static hx_status attach_file(hx_module *module, const char *entry, hx_error *error) {
    size_t name_length = strcspn(entry, "=");
    if (!name_length || !entry[name_length])
        return hx_fail(error, HX_BAD_ARGUMENT, "--attach takes NAME=FILE, not '%s'", entry);
    const char *name = hx_arena_text(&module->ir.arena, entry, name_length);
    if (!name) return hx_fail_memory(error);
    if (hx_module_attachment(module, name)) return hx_fail(error, HX_BAD_ARGUMENT, "--attach names '%s' twice", name);
    hx_blob *file;
    HX_TRY(hx_blob_map_file(module->ir.arena.host, entry + name_length + 1, &file, error));
    hx_status status = hx_module_attach(module, name, file, error);
    hx_blob_release(file);
    return status;
}

hx_status hx_attach_files(hx_module *module, hx_strings entries, hx_error *error) {
    for (size_t i = 0; i < entries.count; i++) HX_TRY(attach_file(module, entries.items[i], error));
    return HX_OK;
}
