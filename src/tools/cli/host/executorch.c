/* run and bench take an ExecuTorch program too, by compiling it to a temporary program first. */
#include <string.h>

#include "commands/commands.h"
#include "hexcast/files.h"
#include "import/pte/program.h"
#include "tools/cli/host/commands.h"

/* An unreadable file counts as no .pte, so that the command itself reports the problem. */
static bool is_pte(cli_context *cli, const char *path) {
    hx_blob *file;
    if (hx_blob_map_file(&cli->host, path, &file, NULL) != HX_OK) return false;
    bool found = hx_is_pte_file(file->data, file->size);
    hx_blob_release(file);
    return found;
}

static hx_status convert(cli_context *cli, const char *program, hx_error *error) {
    hx_settings settings = cli->settings;
    settings.output = program;
    settings.weights = NULL;
    settings.images = (hx_image_options){.size = sizeof settings.images};
    settings.compile.no_verify = true;
    hx_report *report;
    HX_TRY(hx_compile_with(&settings, &report, error));
    return cli_show_report(cli, report, NULL, error);
}

/* Replaces the temporary program's path in an error with the .pte's, which is the file that the user named. */
static void rename_in_error(hx_error *error, const char *program, const char *pte) {
    if (strncmp(error->message, program, strlen(program)) != 0) return;
    hx_error cause = *error;
    hx_error_set(error, cause.code, "%s%s", pte, cause.message + strlen(program));
}

static hx_status run_here_or_there(cli_context *cli, hx_error *error) {
    return (cli->settings.device.address ? cli_run_with_device : cli->command->run)(cli, error);
}

hx_status cli_run_on_host(cli_context *cli, hx_error *error) {
    hx_strings operands = cli->settings.operands;
    if (!(cli->command->id & (HX_CMD_RUN | HX_CMD_BENCH)) || !is_pte(cli, operands.items[0]))
        return run_here_or_there(cli, error);

    hx_scratch *scratch;
    HX_TRY(hx_scratch_create(&cli->host, NULL, &scratch, error));
    const char *program = hx_arena_printf(&cli->arena, "%s/converted.hxp", hx_scratch_path(scratch));
    hx_status status = program ? convert(cli, program, error) : hx_fail_memory(error);
    cli->settings.operands.items = &program;
    cli->runs_pte = true;
    if (status == HX_OK) status = run_here_or_there(cli, error);
    cli->settings.operands = operands;
    if (status != HX_OK && program) rename_in_error(error, program, operands.items[0]);
    hx_scratch_destroy(scratch);
    return status;
}
