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

hx_status hx_attach_class_names(hx_module *module, hx_class_sources sources, bool is_trained, hx_error *error) {
    hx_arena *arena = &module->ir.arena;
    hx_strings names;
    HX_TRY(hx_find_class_names(arena, sources, &names, error));
    int64_t classes = 0;
    for (size_t m = 0; !classes && m < module->methods.count; m++)
        hx_find_scores(module->methods.items[m].graph, &classes);
    /* Trained weights may also go into a model that has lost its head. */
    if (!names.count || (!classes && !sources.path)) return HX_OK;
    HX_TRY(hx_check_class_count(names, classes, is_trained, error));
    const char *text = hx_class_names_text(arena, names);
    hx_blob *blob = text ? hx_blob_borrow(arena->host, text, strlen(text)) : NULL;
    hx_status status = blob ? hx_module_attach(module, HX_CLASSES_ATTACHMENT, blob, error) : hx_fail_memory(error);
    hx_blob_release(blob);
    return status;
}
