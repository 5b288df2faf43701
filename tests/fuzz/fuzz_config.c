/* A --config file, as the two commands with the most options read it. */
#include "support/fuzz.h"
#include "tools/cli/arguments.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const cli_program program = {.name = "hexcast"};
    static const cli_command commands[] = {{CLI_COMPILE, "compile"}, {CLI_TRAIN, "train"}};
    const char *path = fuzz_file(data, size);
    const hx_host *host = fuzz_begin(16 << 20);
    for (size_t i = 0; i < HX_COUNT(commands); i++) {
        cli_context cli = {&program, &commands[i], .settings.config = path, .host = *host, .arena.host = host};
        hx_error error = {0};
        fuzz_succeeded(cli_read_config(&cli, &error), &error);
        hx_arena_free(&cli.arena);
    }
    fuzz_end();
    return 0;
}
