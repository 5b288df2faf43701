/* A --config file, as the two commands with the most options read it. */
#include "options/config.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const hx_command commands[] = {HX_CMD_COMPILE, HX_CMD_TRAIN};
    const char *path = fuzz_file(data, size);
    const hx_host *host = fuzz_begin(16 << 20);
    for (size_t i = 0; i < HX_COUNT(commands); i++) {
        hx_arena arena = {.host = host};
        hx_settings settings = {&arena, "hexcast", "command", commands[i], .config = path};
        hx_error error = {0};
        fuzz_succeeded(hx_complete_settings(&settings, &error), &error);
        hx_arena_free(&arena);
    }
    fuzz_end();
    return 0;
}
