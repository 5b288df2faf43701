/* The syntax of the command line, and the --help that describes it. */
#ifndef HX_TOOLS_CLI_ARGUMENTS_H
#define HX_TOOLS_CLI_ARGUMENTS_H

#include "tools/cli/context.h"

/* Fills the settings from the words after the command's name, and then from --config. */
hx_status cli_parse_arguments(cli_context *cli, char **words, hx_error *error);

/* Writes the help for the context's command, or for the whole program if no command was named. */
void cli_write_help(cli_context *cli);

#endif
