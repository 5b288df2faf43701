/* `hexcast from-pretrained`. Python exports the model into a temporary folder and exits, which frees its memory. Then
 * the files are compiled as any others. python/hexcast/_pretrained.py is the other side. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "commands/commands.h"
#include "formats/json.h"
#include "formats/json_tree.h"
#include "options/config.h"
#include "qnn/search.h"
#include "quantize/rules.h"
#include "tools/cli/host/commands.h"

typedef struct exporter {
    cli_context *cli;
    char last_complaint[512];
} exporter;

/* The system's Python is left for PATH to find, so that an active virtual environment comes before it. */
static bool holds_python(const char *folder, char *found) {
    return strcmp(folder, "/usr/bin") != 0 && snprintf(found, HX_MAX_PATH, "%s/python3", folder) < HX_MAX_PATH &&
           access(found, X_OK) == 0;
}

static void add_strings(hx_buffer *json, const char *key, hx_strings strings) {
    hx_json_open(json, key, '[');
    for (size_t i = 0; i < strings.count; i++) hx_json_add_text(json, NULL, strings.items[i]);
    hx_json_close(json, "]");
}

static void write_request(const hx_settings *settings, size_t class_count, hx_buffer *json) {
    hx_json_open(json, NULL, '{');
    hx_json_add_text(json, "source", settings->operands.items[0]);
    hx_json_add_text(json, "output", settings->output);
    hx_json_add_text(json, "revision", settings->pretrained.revision);
    hx_json_add_int(json, "context", settings->pretrained.context);
    hx_json_add_int(json, "chunk", settings->pretrained.chunk);
    hx_json_add_int(json, "threads", settings->threads);
    hx_json_add_int(json, "is_quantized",
                    hx_precision_quantizes(settings->compile.precision) || settings->compile.pins.count);
    hx_json_add_int(json, "batch", settings->pretrained.batch);
    hx_json_add_text(json, "classes", settings->classes);
    hx_json_add_int(json, "class_count", (int64_t)class_count);
    hx_json_add_text(json, "weights", settings->weights);
    add_strings(json, "train", settings->compile.trainable);
    add_strings(json, "calibration", settings->compile.calibration_paths);
    add_strings(json, "input", settings->compile.input_paths);
    hx_json_close(json, "}");
}

static void take_complaint(void *user, char *line) {
    exporter *e = user;
    hx_log(&e->cli->host, HX_LOG_INFO, "%s", line);
    (void)snprintf(e->last_complaint, sizeof e->last_complaint, "%s", line);
}

static bool show_progress(void *user, uint64_t bytes_sent) {
    (void)bytes_sent;
    return hx_progress(&((exporter *)user)->cli->host, "loading and exporting the model", 0, 0, NULL) == HX_OK;
}

/* The Python package installs this command beside its own interpreter, so that one is preferred to the one on PATH. -P
 * keeps the working folder off the module path, since it may be the model's, with the model's code in it. */
static hx_status run_python(cli_context *cli, const char *folder, hx_error *error) {
    char beside[HX_MAX_PATH];
    const char *python = hx_probe_own_folders(holds_python, beside) ? beside : "python3";
    const char *const words[] = {python, "-P", "-c", "from hexcast._pretrained import main; main()", folder, NULL};
    hx_strings classes;
    HX_TRY(hx_class_names_of(&cli->settings, NULL, &classes, error));
    hx_buffer request = {.host = &cli->host};
    write_request(&cli->settings, classes.count, &request);
    exporter e = {cli};
    hx_process_io io = {&(hx_piece){request.data, request.size}, 1, &e, NULL, take_complaint, show_progress};
    bool succeeded = false;
    hx_status status = request.failed ? hx_fail_memory(error) : hx_process_run(words, &io, &succeeded, error);
    hx_buffer_free(&request);
    if (status != HX_OK || succeeded) return status;
    return hx_fail(error, HX_UNSUPPORTED,
                   "%s could not export the model: %s\nIt needs hexcast's Python package, with the extra "
                   "[transformers]. --verbose shows all that it printed",
                   python, e.last_complaint);
}

static hx_status read_result(cli_context *cli, const char *folder, const hx_json **out_result, hx_error *error) {
    const char *path = hx_arena_printf(&cli->arena, "%s/result.json", folder);
    if (!path) return hx_fail_memory(error);
    hx_blob *file;
    HX_TRY(hx_blob_map_file(&cli->host, path, &file, error));
    hx_status status = hx_json_parse(&cli->arena, file->data, file->size, out_result, error);
    hx_blob_release(file);
    HX_TRY(status);

    const hx_json *warnings = hx_json_member(*out_result, "warnings"), *failure = hx_json_member(*out_result, "error");
    for (size_t i = 0; i < hx_json_length(warnings); i++)
        hx_log(&cli->host, HX_LOG_WARNING, "%s", hx_json_text(hx_json_item(warnings, i)));
    if (!failure) return HX_OK;
    hx_status code = HX_BAD_ARGUMENT;
    while (code < HX_INTERNAL && strcmp(hx_status_name(code), hx_json_text(hx_json_member(failure, "code"))) != 0)
        code++;
    return hx_fail(error, code, "%s", hx_json_text(hx_json_member(failure, "message")));
}

/* Turns the settings into those of a `compile` of the exports. The exporter has taken over the user's data and classes,
 * and gives them back among its options. */
static hx_status become_compile(cli_context *cli, const hx_json *result, hx_error *error) {
    hx_settings *settings = &cli->settings;
    settings->command = HX_CMD_COMPILE;
    settings->config = settings->classes = NULL;
    settings->named.count = 0;
    settings->operands = settings->compile.calibration_paths = settings->compile.input_paths = (hx_strings){0};
    settings->compile.trainable = (hx_strings){0};
    const hx_json *models = hx_json_member(result, "models");
    for (size_t i = 0; i < hx_json_length(models); i++)
        HX_TRY(hx_strings_add(&cli->arena, &settings->operands, hx_json_text(hx_json_item(models, i)), error));
    HX_TRY(hx_apply_config(settings, hx_json_member(result, "options"), &(size_t){0}, error));
    return hx_complete_settings(settings, error);
}

static hx_status export_and_compile(cli_context *cli, const char *folder, hx_error *error) {
    const hx_json *result;
    HX_TRY(run_python(cli, folder, error));
    HX_TRY(read_result(cli, folder, &result, error));
    HX_TRY(become_compile(cli, result, error));
    return cli_compile_command.run(cli, error);
}

static hx_status from_pretrained(cli_context *cli, hx_error *error) {
    if (!cli->settings.output) return hx_fail(error, HX_BAD_ARGUMENT, "from-pretrained needs -o PROGRAM.hxp");
    hx_scratch *scratch;
    HX_TRY(hx_scratch_create(&cli->host, NULL, &scratch, error));
    hx_status status = export_and_compile(cli, hx_scratch_path(scratch), error);
    hx_scratch_destroy(scratch);
    return status;
}

const cli_command cli_pretrained_command = {
    .id = HX_CMD_PRETRAINED,
    .name = "from-pretrained",
    .synopsis = "NAME_OR_FOLDER -o PROGRAM.hxp [OPTION...]",
    .summary = "Compile a Hugging Face language model, speech model or image classifier",
    .example = "HuggingFaceTB/SmolLM2-135M-Instruct -o smollm.hxp --precision w4a16",
    .operand = "a model's name or folder",
    .run = from_pretrained,
};
