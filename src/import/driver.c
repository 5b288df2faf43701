/* Opens a model file of either format, and imports one method from it. */
#include "import/pt2/archive.h"
#include "import/pte/translator.h"
#include "import/stages.h"

static hx_status import_file(hx_ir *ir, hx_blob *file, const char *path, const hx_import_options *options,
                             const hx_definitions *definitions, hx_imported *out, hx_error *error) {
    hx_archive archive;
    bool is_pte = hx_is_pte_file(file->data, file->size);
    hx_pte_options pte_options = {options->pte_method, options->delegates, options->survey};
    hx_status status = is_pte ? hx_pte_open_archive(file, &ir->arena, &pte_options, &archive, error)
                              : hx_archive_open(file, &ir->arena, &archive, error);
    /* Size limits grow with the bytes of data in the archive. A .pte is not a zip, so its file size is used. */
    archive.unpacked.entry_bytes = HX_MAX(archive.unpacked.entry_bytes, file->size);
    uint64_t source_hash = status == HX_OK ? hx_hash_paging_out(file, file->data, file->size, 0) : 0;
    if (status == HX_OK) status = hx_import_archive(ir, &archive, options, definitions, out, error);
    if (status == HX_OK && is_pte && archive.exported.ranges.count > 0 && options->shape_count == 0 &&
        !HX_PUSH(&ir->arena, &out->warnings,
                 "dynamic inputs are fixed at their upper bounds; `hexcast compile --shape` chooses others"))
        status = hx_fail_memory(error);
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
