#include <string.h>
#include <unistd.h>

#include "commands/commands.h"
#include "tools/cli/host/commands.h"

/* Whether the file at `path` equals the config in the report of the program that is about to be replaced. If it does,
 * a search wrote the file and nobody has edited it, so it is safe to overwrite. */
static bool is_unedited_config(cli_context *cli, const char *path) {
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

/* Without --save-config, `--precision auto` or `--tune` saves its choice for P.hxp as P.config.json, unless that would
 * replace the user's own file. *out_kept is then the file that was left alone, if the user needs to be told. */
static hx_status default_save_config(cli_context *cli, const char **out_kept, hx_error *error) {
    hx_settings *settings = &cli->settings;
    bool searches = settings->compile.precision == HX_PRECISION_AUTO || settings->compile.tune_s > 0;
    if (settings->save_config || !searches) return HX_OK;
    const char *program = settings->output, *dot = strrchr(program, '.');
    int stem = (int)(dot && strcmp(dot, ".hxp") == 0 ? (size_t)(dot - program) : strlen(program));
    const char *path = hx_arena_printf(&cli->arena, "%.*s.config.json", stem, program);
    if (!path) return hx_fail_memory(error);
    if (hx_is_same_file(path, settings->config)) return HX_OK;
    if (access(path, F_OK) != 0 || is_unedited_config(cli, path))
        settings->save_config = path;
    else
        *out_kept = path;
    return HX_OK;
}

static void summarize_and_save(cli_context *cli, const json_object *report) {
    cli_summarize_program(cli, report);
    const char *path = cli->settings.save_config;
    if (path && hx_save_config(&cli->arena, report, path))
        hx_buffer_printf(&cli->out, "  %-10s%s repeats this choice, as --config\n", "config", path);
}

static hx_status compile_command(cli_context *cli, hx_error *error) {
    if (!cli->settings.output) return hx_fail(error, HX_BAD_ARGUMENT, "compile needs -o PROGRAM.hxp");
    const char *folder = hx_arena_printf(&cli->arena, "%s/config.json", cli->settings.operands.items[0]);
    if (folder && access(folder, F_OK) == 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "for a Hugging Face model's folder, use `hexcast from-pretrained`");
    HX_TRY(cli_resolve_auto_soc(cli, &cli->settings.compile.socs, error));
    const char *kept = NULL;
    HX_TRY(default_save_config(cli, &kept, error));
    hx_report *report;
    HX_TRY(hx_compile_with(&cli->settings, &report, error));
    if (kept)
        hx_log(&cli->host, HX_LOG_WARNING,
               "%s is left as it is, since it may hold your own edits. `hexcast inspect --json` shows this choice "
               "under \"config\", and --save-config writes it",
               kept);
    return cli_show_report(cli, report, summarize_and_save, error);
}

const cli_command cli_compile_command = {
    .id = HX_CMD_COMPILE,
    .name = "compile",
    .synopsis = "[METHOD=]MODEL... -o PROGRAM.hxp [OPTION...]",
    .summary = "Compile models saved by torch.export.save, and check the result",
    .example = "model.pt2 -o model.hxp --soc SM8650 --precision w8a8 --calib photos/",
    .operand = "a model (.pt2 or .onnx)",
    .several_operands = true,
    .run = compile_command,
};
