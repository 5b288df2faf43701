#include "formats/json.h"
#include "tools/cli/host/commands.h"

static hx_status extract_command(cli_context *cli, hx_error *error) {
    const hx_settings *settings = &cli->settings;
    if (!settings->soc || !settings->output)
        return hx_fail(error, HX_BAD_ARGUMENT, "extract needs --soc NAME and -o PROGRAM.hxp");
    HX_TRY(hx_extract(&cli->host, settings->operands.items[0], settings->soc, settings->output, error));
    if (settings->json) {
        hx_json_open(&cli->out, NULL, '{');
        hx_json_add_text(&cli->out, "soc", settings->soc);
        hx_json_add_text(&cli->out, "output", settings->output);
        hx_json_close(&cli->out, "}");
    }
    return HX_OK;
}

const cli_command cli_extract_command = {
    .id = HX_CMD_EXTRACT,
    .name = "extract",
    .synopsis = "PROGRAM.hxp --soc NAME -o PROGRAM.hxp [OPTION...]",
    .summary = "Take one chip's part out of a program for several",
    .example = "model.hxp --soc SM8650 -o model.sm8650.hxp",
    .operand = "a program (.hxp)",
    .run = extract_command,
};
