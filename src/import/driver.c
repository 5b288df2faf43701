/* Opens a model file of any format, and imports one method from it. */
#include "import/front_ends.h"
#include "import/stages.h"

static hx_status import_file(hx_ir *ir, hx_blob *file, const char *path, const hx_import_options *options,
                             const hx_definitions *definitions, hx_imported *out, hx_error *error) {
    hx_archive archive;
    const hx_front_end *front_end = hx_front_end_of(file);
    hx_status status = front_end->open(file, path, &ir->arena, options, &archive, error);
    /* Size limits grow with the bytes of data in the archive. A .pte is not a zip, so its file size is used. */
    archive.unpacked.entry_bytes = HX_MAX(archive.unpacked.entry_bytes, file->size);
    uint64_t source_hash =
        status == HX_OK ? hx_hash_paging_out(file, file->data, file->size, archive.external_hash) : 0;
    if (status == HX_OK) status = hx_import_archive(ir, &archive, options, definitions, out, error);
    for (size_t i = 0; status == HX_OK && i < archive.warnings.count; i++)
        if (!HX_PUSH(&ir->arena, &out->warnings, archive.warnings.items[i])) status = hx_fail_memory(error);
    hx_archive_close(&archive);
    out->method.source_hash = source_hash;
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    return status;
}

hx_status hx_import(hx_ir *ir, hx_blob *file, const char *path, const hx_import_options *options, hx_imported *out,
                    hx_error *error) {
    static const hx_import_options defaults;
    *out = (hx_imported){0};
    if (!options) options = &defaults;
    hx_definitions definitions;
    hx_status status = hx_open_definitions(ir, options, &definitions, error);
    if (status == HX_OK) status = import_file(ir, file, path, options, &definitions, out, error);
    hx_close_definitions(&definitions);
    return status;
}
