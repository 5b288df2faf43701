/* Options as they were written, on the command line or in a config file, and their way into cli_settings. */
#ifndef HX_TOOLS_CLI_ARGUMENTS_H
#define HX_TOOLS_CLI_ARGUMENTS_H

#include "tools/cli/options.h"

/* Fills the settings from the words after the command's name, and then from --config. */
hx_status cli_parse_arguments(cli_context *cli, char **words, hx_error *error);

/* A name may be typed in any case, and with _ for -. */
bool cli_names_match(const char *typed, const char *name);
/* Finds one of the command's options. `dashes` goes before names in the message. */
hx_status cli_find_option(const cli_context *cli, const char *name, const char *dashes, const cli_option **out_option,
                          hx_error *error);
/* `value` must outlive the context. */
hx_status cli_set_option(cli_context *cli, const cli_option *option, const char *value, hx_error *error);
hx_status cli_add_string(hx_arena *arena, hx_strings *strings, const char *value, hx_error *error);
/* Sets the options in the config file that are not set yet. */
hx_status cli_read_config(cli_context *cli, hx_error *error);

/* hx_check_output, against every path that the command was given. `option` is the one that names the output, if any. */
hx_status cli_check_output(cli_context *cli, const char *path, const cli_option *option, hx_error *error);

#endif
