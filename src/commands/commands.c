#include "commands/commands.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "data/class_names.h"
#include "formats/tensor_file.h"

/* Splits "[METHOD=]PATH". A path may itself contain "=", as runs/lr=0.1/model.pt2 does. */
static hx_status parse_model(hx_arena *arena, const char *word, const hx_model **out_model, hx_error *error) {
    hx_model *model = HX_NEW(arena, hx_model, 1);
    if (!model) return hx_fail_memory(error);
    *model = (hx_model){.size = sizeof *model, .path = word};
    *out_model = model;
    size_t name_length = strcspn(word, "=/");
    if (name_length == 0 || word[name_length] != '=' || access(word, F_OK) == 0) return HX_OK;
    model->path = word + name_length + 1;
    model->method = hx_arena_text(arena, word, name_length);
    return model->method ? HX_OK : hx_fail_memory(error);
}

hx_status hx_compile_with(const hx_settings *settings, hx_report **out_report, hx_error *error) {
    const hx_model **models = HX_NEW(settings->arena, const hx_model *, settings->operands.count);
    if (!models) return hx_fail_memory(error);
    for (size_t i = 0; i < settings->operands.count; i++)
        HX_TRY(parse_model(settings->arena, settings->operands.items[i], &models[i], error));

    hx_compile_options options = settings->compile;
    options.size = sizeof options;
    options.host = settings->arena->host;
    options.models = models;
    options.model_count = settings->operands.count;
    options.output_path = settings->output;
    options.classes_path = settings->classes;
    options.weights_path = settings->weights;
    options.threads = settings->threads;
    options.qnn_dir = settings->qnn_dir;
    options.custom_ops = &settings->custom_ops;
    options.images = &settings->images;
    return hx_compile(&options, out_report, error);
}

hx_status hx_compare_options_of(const hx_settings *settings, hx_compare_options *out, hx_error *error) {
    if (settings->operands.count != 2) return hx_fail(error, HX_BAD_ARGUMENT, "compare needs a model and a program");
    *out = settings->compare;
    out->size = sizeof *out;
    out->host = settings->arena->host;
    out->model_path = settings->operands.items[0];
    out->program_path = settings->operands.items[1];
    out->soc = settings->soc;
    out->weights_path = settings->weights;
    out->op_bodies = settings->compile.op_bodies;
    out->cache_dir = settings->compile.cache_dir;
    out->no_cache = settings->compile.no_cache;
    out->threads = settings->threads;
    out->qnn_dir = settings->qnn_dir;
    out->custom_ops = &settings->custom_ops;
    out->images = &settings->images;
    return HX_OK;
}

hx_status hx_class_names_of(const hx_settings *settings, const hx_module *program, hx_strings *out, hx_error *error) {
    hx_tensor_file weights = {0};
    if (settings->weights)
        HX_TRY(
            hx_tensor_file_open_unchecked(settings->arena->host, &hx_all_formats, settings->weights, &weights, error));
    hx_class_sources sources = {settings->classes, weights.metadata.classes, program};
    hx_status status = hx_find_class_names(settings->arena, sources, out, error);
    hx_tensor_file_close(&weights);
    return status;
}

static hx_status write_config(hx_arena *arena, json_object *config, const char *path, hx_error *error) {
    if (!config)
        return hx_fail(error, HX_BAD_ARGUMENT, "%s is not written: only --precision auto and --tune choose", path);
    const char *json = json_object_to_json_string_ext(config, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                                  JSON_C_TO_STRING_NOSLASHESCAPE);
    const char *text = json ? hx_arena_printf(arena, "%s\n", json) : NULL;
    return text ? hx_write_file(path, text, strlen(text), error) : hx_fail_memory(error);
}

bool hx_save_config(hx_arena *arena, const json_object *report, const char *path) {
    hx_error error;
    if (write_config(arena, json_object_object_get(report, "config"), path, &error) == HX_OK) return true;
    hx_log(arena->host, HX_LOG_WARNING, "%s", error.message);
    return false;
}
