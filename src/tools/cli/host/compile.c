#include <string.h>
#include <unistd.h>

#include <json-c/json.h>

#include "base/file.h"
#include "tools/cli/host/commands.h"

/* A path may hold "=" too, as in runs/lr=0.1/model.pt2. */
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

/* Where --precision auto leaves its choice, as a config. */
typedef struct config_file {
    const char *path;
    bool may_replace;
} config_file;

/* Whether the file holds what the program that is about to be replaced reports as its choice. So auto wrote it, and
 * nobody has changed it since. */
static bool is_unchanged_choice(cli_context *cli, const char *path) {
    hx_report *report;
    hx_inspect_options options = {.size = sizeof options, .host = &cli->host};
    if (hx_inspect(cli->settings.output, &options, &report, NULL) != HX_OK) return false;
    json_object *old = json_tokener_parse(hx_report_json(report)), *config = json_object_from_file(path);
    bool is_equal = config && json_object_equal(json_object_object_get(old, "config"), config);
    json_object_put(config);
    json_object_put(old);
    hx_report_destroy(report);
    return is_equal;
}

static hx_status plan_config(cli_context *cli, config_file *out, hx_error *error) {
    const cli_settings *settings = &cli->settings;
    *out = (config_file){settings->save_config, true};
    if (out->path || settings->compile.precision != HX_PRECISION_AUTO) return HX_OK;
    const char *program = settings->output, *dot = strrchr(program, '.');
    int stem = (int)(dot && strcmp(dot, ".hxp") == 0 ? (size_t)(dot - program) : strlen(program));
    if (!(out->path = hx_arena_printf(&cli->arena, "%.*s.config.json", stem, program))) return hx_fail_memory(error);
    out->may_replace = access(out->path, F_OK) != 0 ||
                       (!hx_is_same_file(out->path, settings->config) && is_unchanged_choice(cli, out->path));
    return HX_OK;
}

static hx_status save_config(cli_context *cli, config_file file, json_object *config, hx_error *error) {
    const cli_settings *settings = &cli->settings;
    if (!config && settings->save_config)
        return hx_fail(error, HX_BAD_ARGUMENT, "%s is not written: only --precision auto chooses", file.path);
    if (!config || !file.path || (!file.may_replace && hx_is_same_file(file.path, settings->config))) return HX_OK;
    if (!file.may_replace)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "%s is left as it is, since it is not as auto wrote it. `hexcast inspect --json` shows this "
                       "choice under \"config\", and --save-config writes it",
                       file.path);
    const char *json = json_object_to_json_string_ext(config, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                                  JSON_C_TO_STRING_NOSLASHESCAPE);
    const char *text = json ? hx_arena_printf(&cli->arena, "%s\n", json) : NULL;
    if (!text) return hx_fail_memory(error);
    HX_TRY(hx_write_file(file.path, text, strlen(text), error));
    if (!settings->json)
        hx_buffer_printf(&cli->out, "  %-10s%s repeats this choice, as --config\n", "config", file.path);
    return HX_OK;
}

static hx_status show_results(cli_context *cli, hx_report *report, config_file config, hx_error *error) {
    json_object *parsed = json_tokener_parse(hx_report_json(report));
    cli->missed_threshold = hx_report_missed_threshold(report);
    hx_status status = cli_show_report(cli, report, error);
    hx_error cause; /* the program is written by now, so this is no failure */
    if (save_config(cli, config, json_object_object_get(parsed, "config"), &cause) != HX_OK)
        hx_log(&cli->host, HX_LOG_WARNING, "%s", cause.message);
    json_object_put(parsed);
    return status;
}

static hx_status compile_command(cli_context *cli, hx_error *error) {
    const cli_settings *settings = &cli->settings;
    if (!settings->output) return hx_fail(error, HX_BAD_ARGUMENT, "compile needs -o PROGRAM.hxp");
    const hx_model **models = HX_NEW(&cli->arena, const hx_model *, settings->operands.count);
    if (!models) return hx_fail_memory(error);
    for (size_t i = 0; i < settings->operands.count; i++)
        HX_TRY(parse_model(&cli->arena, settings->operands.items[i], &models[i], error));

    hx_compile_options options = settings->compile;
    options.size = sizeof options;
    options.host = &cli->host;
    options.models = models;
    options.model_count = settings->operands.count;
    options.output_path = settings->output;
    options.weights_path = settings->weights;
    options.threads = settings->threads;
    options.qnn_dir = settings->qnn_dir;
    options.custom_ops = &settings->custom_ops;
    options.images = &settings->images;
    HX_TRY(cli_resolve_auto_soc(cli, &options.soc, error));
    config_file config;
    HX_TRY(plan_config(cli, &config, error));
    hx_report *report;
    HX_TRY(hx_compile(&options, &report, error));
    return show_results(cli, report, config, error);
}

const cli_command cli_compile_command = {
    .id = CLI_COMPILE,
    .name = "compile",
    .synopsis = "[METHOD=]MODEL.pt2... -o PROGRAM.hxp [OPTION...]",
    .summary = "Compile models saved by torch.export.save, and check the result",
    .example = "model.pt2 -o model.hxp --soc SM8650 --precision w8a8 --calib photos/",
    .operand = "a model (.pt2)",
    .several_operands = true,
    .run = compile_command,
};
