/* A --config file, as each command reads it. */
#include "cli/arguments.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const cli_program program = {.name = "hexcast"};
    const char *path = fuzz_file(data, size);
    const hx_host *host = fuzz_begin(16 << 20);
    for (unsigned id = CLI_DOCTOR; id <= CLI_TRAIN; id *= 2) {
        cli_command command = {(cli_command_id)id, "command"};
        cli_context cli = {&program, &command, .settings.config = path, .host = *host, .arena.host = host};
        hx_error error = {0};
        fuzz_succeeded(cli_read_config(&cli, &error), &error);
        hx_arena_free(&cli.arena);
    }
    fuzz_end();
    return 0;
}
