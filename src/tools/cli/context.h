/* What a command of hexcast or hexcast-run is, and what it is given when it runs.
 *
 * To add a command, give it an id in options/settings.h, define its cli_command, and list that in a main.c. */
#ifndef HX_TOOLS_CLI_CONTEXT_H
#define HX_TOOLS_CLI_CONTEXT_H

#include "base/buffer.h"
#include "base/file.h"
#include "data/dataset.h"
#include "options/settings.h"
#include "tools/cli/console.h"

typedef struct cli_context cli_context;

typedef struct cli_command {
    hx_command id;
    const char *name, *synopsis, *summary, *example;
    const char *operand; /* what the words that are no flags stand for; NULL if it takes none */
    bool several_operands;
    /* Leaves its result in `out`: text, or under --json one object. Text is shown after a failure too.
     * HX_BAD_ARGUMENT means bad usage. */
    hx_status (*run)(cli_context *cli, hx_error *error);
} cli_command;

typedef struct cli_program {
    const char *name, *summary;
    const cli_command *const *commands; /* ends with NULL */
    const hx_data_formats *formats;
    bool is_runner;                                      /* it lacks the flags that need the host's libraries */
    hx_status (*run)(cli_context *cli, hx_error *error); /* optional: in each command's place */
} cli_program;

struct cli_context {
    const cli_program *program;
    const cli_command *command;
    hx_settings settings;
    cli_console console;
    hx_host host;
    hx_arena arena;
    hx_buffer out;
    char qnn_wheel[HX_MAX_PATH]; /* the folder of the onnxruntime-qnn wheel, if QNN comes from there; else empty */
    bool missed_threshold;
    bool runs_pte; /* the program is a .pte's temporary conversion */
};

#endif
