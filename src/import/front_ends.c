#include "import/front_ends.h"

#include "import/onnx/model.h"
#include "import/onnx/shapes.h"
#include "import/pt2/archive.h"
#include "import/pte/translator.h"

static hx_status list_pte_methods(hx_blob *file, hx_arena *arena, hx_strings *out, hx_error *error) {
    hx_pte_names names;
    HX_TRY(hx_pte_read_names(file, arena, &names, error));
    *out = (hx_strings){names.items, names.count};
    return HX_OK;
}

static hx_status open_pte(hx_blob *file, const char *path, hx_arena *lasting, const hx_import_options *options,
                          hx_archive *out, hx_error *error) {
    (void)path;
    hx_pte_options chosen = {options->pte_method, options->delegates, options->survey};
    HX_TRY(hx_pte_open_archive(file, lasting, &chosen, out, error));
    static const char warning[] =
        "dynamic inputs are fixed at their upper bounds; `hexcast compile --shape` chooses others";
    if (out->exported.ranges.count == 0 || options->shape_count > 0) return HX_OK;
    return HX_PUSH(&out->unpacked.arena, &out->warnings, warning) ? HX_OK : hx_fail_memory(error);
}

static hx_status open_onnx(hx_blob *file, const char *path, hx_arena *lasting, const hx_import_options *options,
                           hx_archive *out, hx_error *error) {
    HX_TRY(hx_onnx_open_archive(file, path, lasting, out, error));
    return hx_onnx_choose_shapes(out, lasting, options, error);
}

static hx_status open_pt2(hx_blob *file, const char *path, hx_arena *lasting, const hx_import_options *options,
                          hx_archive *out, hx_error *error) {
    (void)path, (void)options;
    return hx_archive_open(file, lasting, out, error);
}

static const hx_front_end FRONT_ENDS[] = {
    {"executorch", hx_is_pte_file, list_pte_methods, open_pte},
    {"onnx", hx_is_onnx_file, NULL, open_onnx, .has_no_sample = true, .has_external_files = true},
    {"model", NULL, NULL, open_pt2},
};

const hx_front_end *hx_front_end_of(const hx_blob *file) {
    const hx_front_end *front_end = FRONT_ENDS;
    while (front_end->probe && !front_end->probe(file->data, file->size)) front_end++;
    return front_end;
}
