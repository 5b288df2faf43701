/* hexcast-run, the small program for devices. It links the runtime alone. */
#include "tools/cli/chip.h"
#include "tools/cli/cli.h"

int main(int argc, char **argv) {
    static const cli_command *const commands[] = {&cli_run_command,   &cli_bench_command,
                                                  &cli_train_command, &cli_generate_tokens_command,
                                                  &cli_chip_command,  NULL};
    static const cli_program program = {
        .name = "hexcast-run",
        .summary = "Runs and trains programs compiled by hexcast, on .safetensors and .npy files.",
        .commands = commands,
        .formats = &hx_plain_formats,
        .is_runner = true,
    };
    return cli_main(&program, argc, argv);
}
