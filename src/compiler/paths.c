#include "compiler/paths.h"

#include "data/data_files.h"
#include "hexcast/files.h"

hx_strings hx_weight_files(hx_arena *arena, const hx_recipe *recipe) {
    const char **paths = HX_NEW(arena, const char *, recipe->methods.count + 1);
    for (size_t i = 0; paths && i <= recipe->methods.count; i++)
        paths[i] = i < recipe->methods.count ? recipe->methods.items[i].model.path : recipe->weights_path;
    return (hx_strings){paths, recipe->methods.count + 1};
}

static hx_status add_all(hx_arena *arena, hx_path_list *paths, hx_strings more, hx_error *error) {
    for (size_t i = 0; more.items && i < more.count; i++)
        if (!HX_PUSH(arena, paths, more.items[i])) return hx_fail_memory(error);
    return HX_OK;
}

hx_status hx_check_outputs(hx_arena *arena, hx_strings outputs, const hx_strings *read, size_t list_count,
                           const hx_custom_ops *custom_ops, hx_error *error) {
    hx_custom_ops ops;
    HX_TRY(hx_options_copy(&ops, sizeof ops, custom_ops, error));
    hx_path_list used = {0};
    for (size_t i = 0; i < list_count; i++) HX_TRY(add_all(arena, &used, read[i], error));
    HX_TRY(add_all(arena, &used, ops.libraries, error));
    HX_TRY(add_all(arena, &used, ops.op_packages, error));
    for (size_t i = 0; i < outputs.count; i++) {
        if (!outputs.items[i]) continue;
        HX_TRY(hx_check_output(arena->host, outputs.items[i], (hx_strings){used.items, used.count}, error));
        HX_TRY(add_all(arena, &used, (hx_strings){&outputs.items[i], 1}, error));
    }
    return HX_OK;
}

hx_status hx_add_external_files(hx_models *models, hx_strings outputs, hx_strings *weight_files, hx_error *error) {
    hx_arena *arena = &models->module.ir.arena;
    hx_path_list paths = {0};
    HX_TRY(add_all(arena, &paths, *weight_files, error));
    for (size_t m = 0; m < models->module.methods.count; m++) {
        hx_external_files files = models->imported[m].external_files;
        for (size_t i = 0; i < files.count; i++)
            if (!HX_PUSH(arena, &paths, files.items[i].path)) return hx_fail_memory(error);
    }
    if (paths.count == weight_files->count) return HX_OK;
    *weight_files = (hx_strings){paths.items, paths.count};
    return hx_check_outputs(arena, outputs, weight_files, 1, NULL, error);
}
