/* The commands that need the compiler, and so belong to hexcast alone. */
#ifndef HX_TOOLS_CLI_HOST_COMMANDS_H
#define HX_TOOLS_CLI_HOST_COMMANDS_H

#include "device/device.h"
#include "tools/cli/cli.h"

extern const cli_command cli_doctor_command, cli_compile_command, cli_inspect_command, cli_compare_command;

struct json_object;
typedef void cli_summary_fn(cli_context *cli, const struct json_object *report);

/* Sets a command's result: the report's JSON, or a short text made from it. Its warnings go to standard error either
 * way. Destroys the report. */
hx_status cli_show_summary(cli_context *cli, hx_report *report, cli_summary_fn *summarize, hx_error *error);
/* The same, for a compile or an inspection. */
hx_status cli_show_report(cli_context *cli, hx_report *report, hx_error *error);

void cli_log_warnings(cli_context *cli, const hx_report *report);

/* Runs the command, on a device if there is one, and on a .pte's conversion in that file's place. */
hx_status cli_run_on_host(cli_context *cli, hx_error *error);

/* Opens what --device names. Close it whatever the result. */
hx_status cli_open_device(cli_context *cli, hx_device *device, hx_error *error);
hx_status cli_run_with_device(cli_context *cli, hx_error *error);
/* Replaces "auto" with the name of the device's chip. */
hx_status cli_resolve_auto_soc(cli_context *cli, const char **soc, hx_error *error);

#endif
