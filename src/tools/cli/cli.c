#include "tools/cli/cli.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "formats/json.h"
#include "hexcast/config.h"
#include "options/parse.h"
#include "tools/cli/arguments.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_BAD_USAGE = 2, EXIT_MISSED_THRESHOLD = 3 };

static hx_status find_command(cli_context *cli, const char *name, hx_error *error) {
    const char *near = NULL;
    for (const cli_command *const *command = cli->program->commands; *command; command++) {
        if (strcasecmp(name, (*command)->name) == 0) cli->command = *command;
        if (hx_edit_distance(name, (*command)->name) <= 2) near = (*command)->name;
    }
    if (cli->command) {
        cli->settings.command = cli->command->id;
        cli->settings.command_name = cli->command->name;
        return HX_OK;
    }
    if (near) return hx_fail(error, HX_BAD_ARGUMENT, "unknown command '%s'; did you mean '%s'?", name, near);
    return hx_fail(error, HX_BAD_ARGUMENT, name[0] == '-' ? "a command must come before '%s'" : "unknown command '%s'",
                   name);
}

/* Without --qnn, this machine's QNN libraries may come from the onnxruntime-qnn wheel. A device's never do. */
static void choose_qnn_folders(cli_context *cli) {
    hx_settings *settings = &cli->settings;
    settings->device.sdk_dir = settings->qnn_dir;
    if (!settings->qnn_dir && hx_find_qnn_wheel((hx_strings){0}, cli->qnn_wheel, sizeof cli->qnn_wheel))
        settings->qnn_dir = cli->qnn_wheel;
    settings->device.qnn_dir = settings->qnn_dir;
}

static hx_status dispatch(cli_context *cli, char **words, hx_error *error) {
    const char *first = words[0];
    if (!first) return hx_fail(error, HX_BAD_ARGUMENT, "no command is given");
    if (strcmp(first, "--version") == 0) {
        hx_buffer_printf(&cli->out, cli->settings.json ? "{\"name\":\"%s\",\"version\":\"%s\"}" : "%s %s\n",
                         cli->program->name, hx_version());
        return HX_OK;
    }
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        cli->settings.help = true;
        if (words[1] && words[1][0] != '-') HX_TRY(find_command(cli, words[1], error));
    } else {
        HX_TRY(find_command(cli, first, error));
        HX_TRY(cli_parse_arguments(cli, words + 1, error));
    }
    if (cli->settings.help) {
        cli->settings.json = false;
        cli_write_help(cli);
        return HX_OK;
    }
    HX_TRY(hx_check_output_paths(&cli->settings, error));
    choose_qnn_folders(cli);
    cli->console.verbose = cli->settings.verbose;
    return (cli->program->run ? cli->program->run : cli->command->run)(cli, error);
}

static hx_status print_result(const cli_context *cli, hx_error *error) {
    if (cli->out.failed) return hx_fail_memory(error);
    const char *text = hx_buffer_text(&cli->out);
    bool printed = fprintf(cli_results(), "%s%s", text, *text && text[cli->out.size - 1] != '\n' ? "\n" : "") >= 0 &&
                   fflush(cli_results()) == 0;
    if (printed || errno == EPIPE) return HX_OK;
    return hx_fail(error, HX_IO_ERROR, "cannot write to standard output: %s", strerror(errno));
}

static void print_error(cli_context *cli, hx_status status, const char *message) {
    cli_console_error(&cli->console, status, message);
    if (status == HX_BAD_ARGUMENT)
        fprintf(stderr, "See `%s %s%s--help`.\n", cli->program->name, cli->command ? cli->command->name : "",
                cli->command ? " " : "");
    if (!cli->settings.json) return;
    hx_buffer json = {.host = &cli->host};
    if (cli->error_joins_result && !cli->out.failed)
        hx_buffer_append(&json, cli->out.data, cli->out.size);
    else
        hx_json_open(&json, NULL, '{');
    hx_json_open(&json, "error", '{');
    hx_json_add_text(&json, "code", hx_status_name(status));
    hx_json_add_text(&json, "message", message);
    hx_json_close(&json, "}}");
    fprintf(cli_results(), "%s\n",
            json.failed ? "{\"error\":{\"code\":\"no_memory\",\"message\":\"out of memory\"}}" : json.data);
    hx_buffer_free(&json);
}

int cli_main(const cli_program *program, int argc, char **argv) {
    cli_context cli = {.program = program};
    cli.settings = (hx_settings){&cli.arena, program->name, .is_runner = program->is_runner};
    cli.host = cli_console_open(&cli.console);
    cli.arena.host = cli.out.host = &cli.host;
    /* Look for --json before parsing, so that an error in an earlier flag is printed as JSON too. */
    for (int i = 1; i < argc; i++) cli.settings.json |= strcmp(argv[i], "--json") == 0;

    hx_error error = {0};
    hx_status status = dispatch(&cli, argv + (argc > 0), &error);
    cli_console_clear(&cli.console);
    /* Ctrl-C also kills the child processes. Report the interrupt, and not the child's failure that it caused. */
    if (status != HX_OK && cli_console_is_interrupted()) status = hx_fail(&error, HX_CANCELLED, "interrupted");
    if (status != HX_OK && !cli.settings.json) print_result(&cli, NULL);
    if (status == HX_OK) status = print_result(&cli, &error);
    if (status != HX_OK) print_error(&cli, status, error.message);
    hx_buffer_free(&cli.out);
    hx_arena_free(&cli.arena);
    if (status == HX_OK) return cli.missed_threshold ? EXIT_MISSED_THRESHOLD : EXIT_DONE;
    return status == HX_BAD_ARGUMENT ? EXIT_BAD_USAGE : EXIT_FAILED;
}
