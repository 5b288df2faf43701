#include "compiler/paths.h"

#include "data/data_files.h"
#include "hexcast/files.h"

static bool add_all(hx_arena *arena, hx_path_list *paths, hx_strings more) {
    for (size_t i = 0; more.items && i < more.count; i++)
        if (!HX_PUSH(arena, paths, more.items[i])) return false;
    return true;
}

static bool add_weight_files(hx_arena *arena, hx_path_list *paths, const hx_compile_options *options) {
    for (size_t i = 0; options->models && i < options->model_count; i++)
        if (options->models[i] && !HX_PUSH(arena, paths, options->models[i]->path)) return false;
    return HX_PUSH(arena, paths, options->weights_path);
}

hx_status hx_check_outputs(hx_compilation *c, hx_strings outputs, hx_strings also_read, hx_error *error) {
    const hx_compile_options *options = &c->options;
    hx_arena *arena = &c->module.ir.arena;
    hx_custom_ops custom_ops;
    HX_TRY(hx_options_copy(&custom_ops, sizeof custom_ops, options->custom_ops, error));
    const hx_strings lists[] = {also_read,          options->calibration_paths, options->input_paths,
                                options->op_bodies, custom_ops.libraries,       custom_ops.op_packages};
    hx_path_list used = {0};
    if (!add_weight_files(arena, &used, options)) return hx_fail_memory(error);
    for (size_t i = 0; i < HX_COUNT(lists); i++)
        if (!add_all(arena, &used, lists[i])) return hx_fail_memory(error);
    for (size_t i = 0; i < outputs.count; i++) {
        if (outputs.items[i])
            HX_TRY(hx_check_output(c->host, outputs.items[i], (hx_strings){used.items, used.count}, error));
        if (!HX_PUSH(arena, &used, outputs.items[i])) return hx_fail_memory(error);
    }
    return HX_OK;
}

hx_status hx_open_program_output(hx_compilation *c, hx_output_file *file, hx_error *error) {
    hx_path_list sources = {0};
    if (!add_weight_files(&c->module.ir.arena, &sources, &c->options)) return hx_fail_memory(error);
    return hx_output_open_with(file, c->options.output_path, (hx_output_options){{sources.items, sources.count}},
                               error);
}
