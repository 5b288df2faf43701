#include "compiler/lowering_notes.h"
#include "npu/cycles/split.h"
#include "tools/cli/host/commands.h"

static hx_status split_cycles(cli_context *cli, const hx_module *program, const hx_node *partition, double total,
                              double *by_node, hx_error *error) {
    hx_choices choices = {0};
    HX_TRY(hx_restore_lowering(program, &(hx_optimize_options){&choices}, error));
    const hx_npu_context *context = &program->contexts.items[partition->opaque->context];
    hx_preparer_options options = {&cli->host, cli->settings.qnn_dir, hx_soc_of_context(context),
                                   .op_packages = program->op_packages, .choices = &choices};
    return hx_split_loaded_cycles(&options, hx_partition_body(partition), total, by_node, error);
}

int main(int argc, char **argv) {
    static const cli_command *const commands[] = {&cli_doctor_command,   &cli_compile_command, &cli_pretrained_command,
                                                  &cli_inspect_command,  &cli_extract_command, &cli_run_command,
                                                  &cli_generate_command, &cli_bench_command,   &cli_compare_command,
                                                  &cli_train_command,    &cli_fetch_command,   NULL};
    static const cli_program program = {
        .name = "hexcast",
        .summary = "Compiles PyTorch and ONNX models for Qualcomm's Hexagon NPU and for the CPU, and runs them.",
        .commands = commands,
        .formats = &hx_all_formats,
        .run = cli_run_on_host,
        .split_cycles = split_cycles,
    };
    return cli_main(&program, argc, argv);
}
