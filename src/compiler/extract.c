/* Takes one chip's part out of a program. */
#include <unistd.h>

#include "compiler/paths.h"
#include "hxp/program_file.h"
#include "qnn/chip.h"

typedef struct extraction {
    hx_module module; /* the part, read in order to check it */
    hx_blob *file, *debug_file;
    const hx_part *part;
} extraction;

static hx_status read_part(extraction *e, const char *path, const char *soc, hx_error *error) {
    hx_arena *arena = &e->module.ir.arena;
    HX_TRY(hx_find_part(arena, e->file, soc, &e->part, error));
    const char *debug_path = hx_arena_printf(arena, "%s" HX_DEBUG_FILE_SUFFIX, path);
    if (!debug_path) return hx_fail_memory(error);
    if (hx_needs_debug_file(e->part) && access(debug_path, F_OK) == 0)
        HX_TRY(hx_blob_map_file(arena->host, debug_path, &e->debug_file, error));
    HX_TRY(hx_module_read_part(e->part, e->debug_file, false, &e->module, error));
    if (e->part->socs.count) return HX_OK;
    hx_npu_platform platform = {0};
    HX_TRY(hx_soc_resolve(&(hx_soc){soc}, &platform.chip, error));
    return hx_check_npu_platform(&e->module, &platform, error);
}

static hx_status write_part(void *user, hx_output_file *file, hx_debug_output *debug, hx_error *error) {
    const extraction *e = user;
    hx_part_source source = {e->part, debug->path ? e->debug_file : NULL};
    return hx_write_parts(e->module.ir.arena.host, &source, 1, file, debug, error);
}

static hx_status extract(extraction *e, const char *path, const char *soc, const char *output_path, hx_error *error) {
    hx_arena *arena = &e->module.ir.arena;
    hx_strings source = {&path, 1};
    HX_TRY(hx_check_outputs(arena, (hx_strings){&output_path, 1}, &source, 1, NULL, error));
    HX_TRY(hx_blob_map_file(arena->host, path, &e->file, error));
    hx_status status = read_part(e, path, soc, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    return status == HX_OK ? hx_save_program(arena->host, output_path, source, write_part, e, error) : status;
}

hx_status hx_extract(const hx_host *given, const char *path, const char *soc, const char *output_path,
                     hx_error *error) {
    if (!path || !soc || !output_path) return hx_fail(error, HX_BAD_ARGUMENT, "a path or the SoC is NULL");
    hx_host host;
    HX_TRY(hx_host_copy(&host, given, error));
    extraction e = {.module.ir.arena.host = &host};
    hx_status status = extract(&e, path, soc, output_path, error);
    hx_module_free(&e.module);
    hx_blob_release(e.debug_file);
    hx_blob_release(e.file);
    return status;
}
