#include "tools/cli/host/commands.h"

int main(int argc, char **argv) {
    static const cli_command *const commands[] = {
        &cli_doctor_command, &cli_compile_command, &cli_inspect_command, &cli_run_command,
        &cli_bench_command,  &cli_compare_command, &cli_train_command,   NULL};
    static const cli_program program = {
        .name = "hexcast",
        .summary = "Compiles PyTorch models for Qualcomm's Hexagon NPU and for the CPU, and runs them.",
        .commands = commands,
        .formats = &hx_all_formats,
        .run = cli_run_on_host,
    };
    return cli_main(&program, argc, argv);
}
