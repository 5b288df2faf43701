#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "formats/json.h"
#include "tools/cli/arguments.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_BAD_USAGE = 2, EXIT_MISSED_THRESHOLD = 3 };

static hx_status find_command(cli_context *cli, const char *name, hx_error *error) {
    const char *near = NULL;
    for (const cli_command *const *command = cli->program->commands; *command; command++) {
        if (strcasecmp(name, (*command)->name) == 0) cli->command = *command;
        if (hx_edit_distance(name, (*command)->name) <= 2) near = (*command)->name;
    }
    if (cli->command) return HX_OK;
    if (near) return hx_fail(error, HX_BAD_ARGUMENT, "unknown command '%s'; did you mean '%s'?", name, near);
    return hx_fail(error, HX_BAD_ARGUMENT, name[0] == '-' ? "a command must come before '%s'" : "unknown command '%s'",
                   name);
}

static hx_status check_outputs(cli_context *cli, hx_error *error) {
    for (size_t i = 0; i < cli->arguments.count; i++) {
        const cli_argument *output = &cli->arguments.items[i];
        if (output->option->flags & CLI_WRITES_FILE)
            HX_TRY(cli_check_output(cli, output->value, output->option, error));
    }
    return HX_OK;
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
    HX_TRY(check_outputs(cli, error));
    cli->console.verbose = cli->settings.verbose;
    return (cli->program->run ? cli->program->run : cli->command->run)(cli, error);
}

static hx_status print_result(const cli_context *cli, hx_error *error) {
    if (cli->out.failed) return hx_fail_memory(error);
    const char *text = hx_buffer_text(&cli->out);
    bool printed =
        printf("%s%s", text, *text && text[cli->out.size - 1] != '\n' ? "\n" : "") >= 0 && fflush(stdout) == 0;
    if (printed || errno == EPIPE) return HX_OK;
    return hx_fail(error, HX_IO_ERROR, "cannot write to standard output: %s", strerror(errno));
}

static void print_error(cli_context *cli, hx_status status, const char *message) {
    cli_console_error(&cli->console, status, message);
    if (status == HX_BAD_ARGUMENT)
        fprintf(stderr, "See `%s %s%s--help`.\n", cli->program->name, cli->command ? cli->command->name : "",
                cli->command ? " " : "");
    if (!cli->settings.json) return;
    hx_buffer quoted = {.host = &cli->host};
    hx_json_write_string(&quoted, message);
    printf("{\"error\":{\"code\":\"%s\",\"message\":%s}}\n", hx_status_name(status),
           quoted.failed ? "\"out of memory\"" : quoted.data);
    hx_buffer_free(&quoted);
}

int cli_main(const cli_program *program, int argc, char **argv) {
    cli_context cli = {.program = program, .settings.custom_ops.size = sizeof(hx_custom_ops)};
    cli.host = cli_console_open(&cli.console);
    cli.arena.host = cli.out.host = &cli.host;
    /* Looked for early, so that an error in an earlier flag is JSON too. */
    for (int i = 1; i < argc; i++) cli.settings.json |= strcmp(argv[i], "--json") == 0;

    hx_error error = {0};
    hx_status status = dispatch(&cli, argv + (argc > 0), &error);
    cli_console_clear(&cli.console);
    /* An interrupt also ends the child processes, whose failure would be no news. */
    if (status != HX_OK && cli_console_is_interrupted()) status = hx_fail(&error, HX_CANCELLED, "interrupted");
    if (status != HX_OK && !cli.settings.json) print_result(&cli, NULL);
    if (status == HX_OK) status = print_result(&cli, &error);
    if (status != HX_OK) print_error(&cli, status, error.message);
    hx_buffer_free(&cli.out);
    hx_arena_free(&cli.arena);
    if (status == HX_OK) return cli.missed_threshold ? EXIT_MISSED_THRESHOLD : EXIT_DONE;
    return status == HX_BAD_ARGUMENT ? EXIT_BAD_USAGE : EXIT_FAILED;
}
