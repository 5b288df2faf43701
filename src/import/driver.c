/* Opens a model file of any format, and imports one method from it. */
#include "import/front_ends.h"
#include "import/onnx/encodings.h"
#include "import/onnx/model.h"
#include "import/stages.h"

static uint64_t hash_files(const hx_blob *file, const hx_archive *archive) {
    uint64_t hash = hx_hash_paging_out(file, file->data, file->size, 0);
    for (size_t i = 0; i < archive->external_files.count; i++) {
        const hx_blob *blob = archive->external_files.items[i].blob;
        hash = hx_hash_paging_out(blob, blob->data, blob->size, hash);
    }
    return hash;
}

hx_status hx_hash_model(hx_arena *arena, hx_blob *file, const char *path, uint64_t *out_hash, hx_error *error) {
    const hx_front_end *front_end = hx_front_end_of(file);
    hx_archive archive = {0};
    hx_status status = HX_OK;
    if (front_end->has_external_files)
        status = front_end->open(file, path, arena, &(hx_import_options){.survey = true}, &archive, error);
    if (status == HX_OK) *out_hash = hash_files(file, &archive);
    hx_archive_close(&archive);
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    return status;
}

static hx_status apply_encodings(hx_ir *ir, hx_archive *archive, const char *path, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(ir->arena.host, path, &file, error));
    hx_status status = hx_apply_encodings(archive, file, &ir->arena, error);
    hx_blob_release(file);
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    return status;
}

/* Adds the reader's warnings and external files to the result. */
static hx_status keep_findings(hx_arena *arena, const hx_archive *archive, hx_imported *out, hx_error *error) {
    for (size_t i = 0; i < archive->warnings.count; i++)
        if (!HX_PUSH(arena, &out->warnings, archive->warnings.items[i])) return hx_fail_memory(error);
    for (size_t i = 0; i < archive->external_files.count; i++) {
        hx_external_file file = archive->external_files.items[i];
        file.path = hx_arena_printf(arena, "%s", file.path);
        if (!file.path || !HX_PUSH(arena, &out->external_files, file)) return hx_fail_memory(error);
        hx_blob_retain(file.blob);
    }
    return HX_OK;
}

static hx_status import_file(hx_ir *ir, hx_blob *file, const char *path, const hx_import_options *options,
                             const hx_definitions *definitions, hx_imported *out, hx_error *error) {
    hx_archive archive;
    const hx_front_end *front_end = hx_front_end_of(file);
    hx_status status = front_end->open(file, path, &ir->arena, options, &archive, error);
    if (status == HX_OK && options->encodings_path)
        status = hx_is_onnx_file(file->data, file->size)
                     ? apply_encodings(ir, &archive, options->encodings_path, error)
                     : hx_fail(error, HX_BAD_ARGUMENT,
                               "--encodings names the tensors of an ONNX model, and this is not one");
    /* Size limits grow with the bytes of data in the archive. A .pte is not a zip, so its file size is used. */
    archive.unpacked.entry_bytes = HX_MAX(archive.unpacked.entry_bytes, file->size);
    uint64_t source_hash = status == HX_OK ? hash_files(file, &archive) : 0;
    if (status == HX_OK) status = hx_import_archive(ir, &archive, options, definitions, out, error);
    if (status == HX_OK) status = keep_findings(&ir->arena, &archive, out, error);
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
