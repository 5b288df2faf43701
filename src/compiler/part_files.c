#include "compiler/part_files.h"

typedef struct part_to_write {
    const hx_module *module;
    bool wants_debug_file;
} part_to_write;

static hx_status write_part(void *user, hx_output_file *file, hx_debug_output *debug, hx_error *error) {
    const part_to_write *part = user;
    return hx_module_write_with(part->module, file, part->wants_debug_file ? debug : NULL, error);
}

static hx_status map(hx_part_files *parts, const char *path, hx_blob **out_file, hx_error *error) {
    if (!path || !HX_PUSH(&parts->arena, &parts->mapped, NULL)) return hx_fail_memory(error);
    HX_TRY(hx_blob_map_file(parts->arena.host, path, out_file, error));
    parts->mapped.items[parts->mapped.count - 1] = *out_file;
    return HX_OK;
}

hx_status hx_add_part_file(hx_part_files *parts, const hx_module *module, bool wants_debug_file, hx_error *error) {
    hx_arena *arena = &parts->arena;
    arena->host = module->ir.arena.host;
    if (!parts->folder) HX_TRY(hx_scratch_create(arena->host, NULL, &parts->folder, error));
    const char *path = hx_arena_printf(arena, "%s/%zu.hxp", hx_scratch_path(parts->folder), parts->sources.count);
    if (!path) return hx_fail_memory(error);
    part_to_write part = {module, wants_debug_file};
    HX_TRY(hx_save_program(arena->host, path, (hx_strings){0}, write_part, &part, error));

    hx_blob *file, *debug_file = NULL;
    hx_parts written;
    HX_TRY(map(parts, path, &file, error));
    HX_TRY(hx_list_parts(arena, file, &written, error));
    if (hx_needs_debug_file(written.items))
        HX_TRY(map(parts, hx_arena_printf(arena, "%s" HX_DEBUG_FILE_SUFFIX, path), &debug_file, error));
    return HX_PUSH(arena, &parts->sources, (hx_part_source){written.items, debug_file}) ? HX_OK : hx_fail_memory(error);
}

hx_status hx_write_part_files(void *user, hx_output_file *file, hx_debug_output *debug, hx_error *error) {
    const hx_part_files *parts = user;
    return hx_write_parts(parts->arena.host, parts->sources.items, parts->sources.count, file, debug, error);
}

void hx_part_files_free(hx_part_files *parts) {
    for (size_t i = 0; i < parts->mapped.count; i++) hx_blob_release(parts->mapped.items[i]);
    hx_scratch_destroy(parts->folder);
    hx_arena_free(&parts->arena);
}
