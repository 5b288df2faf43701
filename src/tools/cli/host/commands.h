/* The commands that need the compiler, and so belong to hexcast alone. */
#ifndef HX_TOOLS_CLI_HOST_COMMANDS_H
#define HX_TOOLS_CLI_HOST_COMMANDS_H

#include "device/device.h"
#include "tools/cli/cli.h"

extern const cli_command cli_doctor_command, cli_compile_command, cli_pretrained_command, cli_inspect_command,
    cli_extract_command, cli_compare_command, cli_generate_command, cli_fetch_command;

struct json_object;
typedef void cli_summary_fn(cli_context *cli, const struct json_object *report);

/* Logs the report's warnings, calls `summarize` to write the text for people, and destroys the report. Under --json,
 * the report's JSON replaces that text. With a NULL `summarize`, only the warnings are shown. */
hx_status cli_show_report(cli_context *cli, hx_report *report, cli_summary_fn *summarize, hx_error *error);
/* Summarizes the report of `compile` or `inspect`. */
cli_summary_fn cli_summarize_program;

/* Runs the command, here or on --device. For `run` and `bench`, a .pte is first converted to a temporary program. */
hx_status cli_run_on_host(cli_context *cli, hx_error *error);
/* Hands `run`, `bench`, `train` and `generate` to hexcast-run on --device. The other commands run here, and use the
 * device. */
hx_status cli_run_with_device(cli_context *cli, hx_error *error);
/* Replaces each "auto" with the name of the device's chip. */
hx_status cli_resolve_auto_soc(cli_context *cli, hx_strings *socs, hx_error *error);

#endif
