#include "tools/cli/host/commands.h"

static hx_status inspect_command(cli_context *cli, hx_error *error) {
    const hx_settings *settings = &cli->settings;
    hx_inspect_options options = {.size = sizeof options,
                                  .host = &cli->host,
                                  .qnn_dir = settings->qnn_dir,
                                  .shapes = settings->compile.shapes,
                                  .op_bodies = settings->compile.op_bodies,
                                  .custom_ops = &settings->custom_ops,
                                  .graph_text = settings->graph_text,
                                  .soc = settings->soc};
    hx_report *report;
    HX_TRY(hx_inspect(settings->operands.items[0], &options, &report, error));
    return cli_show_report(cli, report, cli_summarize_program, error);
}

const cli_command cli_inspect_command = {
    .id = HX_CMD_INSPECT,
    .name = "inspect",
    .synopsis = "FILE [OPTION...]",
    .summary = "Describe a model (.pt2 or .onnx) or a program (.hxp or .pte)",
    .example = "model.pt2 --graph",
    .operand = "a model (.pt2 or .onnx) or a program (.hxp or .pte)",
    .run = inspect_command,
};
