#include <stdio.h>

#include "options/table.h"
#include "tools/cli/arguments.h"

static void write_program_help(const cli_program *program, hx_buffer *out) {
    hx_buffer_printf(out, "%s\n\nUsage: %s COMMAND [OPTION...]\n\nCommands:\n", program->summary, program->name);
    for (const cli_command *const *command = program->commands; *command; command++)
        hx_buffer_printf(out, "  %-16s %s\n", (*command)->name, (*command)->summary);
    hx_buffer_printf(out,
                     "\n`%s COMMAND --help` lists a command's options, and `%s --version` gives the release.\n"
                     "Exit status: 0 done; 1 failed, and nothing was written; 2 bad usage; "
                     "3 written, but a threshold was missed.\n",
                     program->name, program->name);
}

static void write_option(const cli_program *program, const hx_option *option, hx_buffer *out) {
    char letter[8] = "", form[80];
    if (option->letter) snprintf(letter, sizeof letter, "-%c, ", option->letter);
    snprintf(form, sizeof form, "%s--%s %s%s", letter, option->name, option->value_name ? option->value_name : "",
             option->kind == HX_OPT_LIST ? " ..." : "");
    hx_buffer_printf(out, "  %-32s  %s\n", form,
                     program->is_runner && option->runner_help ? option->runner_help : option->help);
}

void cli_write_help(cli_context *cli) {
    const cli_command *command = cli->command;
    if (!command) {
        write_program_help(cli->program, &cli->out);
        return;
    }
    hx_buffer_printf(&cli->out, "%s.\n\nUsage: %s %s %s\n\nOptions:\n", command->summary, cli->program->name,
                     command->name, command->synopsis);
    for (const hx_option *option = hx_option_table; option->name; option++)
        if (hx_option_applies(&cli->settings, option)) write_option(cli->program, option, &cli->out);
    hx_buffer_printf(&cli->out, "\nExample:\n  %s %s %s\n", cli->program->name, command->name, command->example);
}
