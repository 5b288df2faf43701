/* What a command of hexcast or hexcast-run is, and what it is given when it runs.
 *
 * To add a command, give it an id in options/settings.h, define its cli_command, and list that in a main.c. */
#ifndef HX_TOOLS_CLI_CONTEXT_H
#define HX_TOOLS_CLI_CONTEXT_H

#include "base/buffer.h"
#include "base/file.h"
#include "data/dataset.h"
#include "ir/module.h"
#include "options/settings.h"
#include "tools/cli/console.h"

typedef struct cli_context cli_context;

typedef struct cli_command {
    hx_command id;
    const char *name, *synopsis, *summary, *example;
    const char *operand; /* describes the non-flag arguments, as in "a model (.pt2)"; NULL if there are none */
    bool several_operands;
    /* Runs the command, and leaves its result in cli->out: text, or one object under --json. Text is printed even if
     * the command then fails. HX_BAD_ARGUMENT makes the program exit with 2, for bad usage. */
    hx_status (*run)(cli_context *cli, hx_error *error);
} cli_command;

typedef struct cli_program {
    const char *name, *summary;
    const cli_command *const *commands; /* ends with NULL */
    const hx_data_formats *formats;
    bool is_runner;                                      /* true for hexcast-run, which has fewer options */
    hx_status (*run)(cli_context *cli, hx_error *error); /* if set, is called instead of the command's `run` */
    /* If set, splits the simulated cycles of an NPU partition among the nodes of its body, by node id. */
    hx_status (*split_cycles)(cli_context *cli, const hx_module *program, const hx_node *partition, double total,
                              double *by_node, hx_error *error);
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
    bool error_joins_result; /* under --json, `out` is an open object, and the error is printed as its last member */
    bool runs_pte;           /* the program being run was converted from a .pte, into a temporary file */
};

#endif
