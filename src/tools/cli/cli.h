/* The frame of a command-line program: hexcast and hexcast-run differ only in the cli_program that they pass to it.
 *
 * To add a flag, give it a member in cli_settings (or in hx_compile_options) and a row in options.c.
 * To add a command, give it an id here, define its cli_command, and list that in a main.c. */
#ifndef HX_TOOLS_CLI_CLI_H
#define HX_TOOLS_CLI_CLI_H

#include "base/arena.h"
#include "base/buffer.h"
#include "data/dataset.h"
#include "device/options.h"
#include "hexcast/compare.h"
#include "hexcast/runtime.h"
#include "tools/cli/console.h"

typedef enum cli_command_id {
    CLI_DOCTOR = 1 << 0,
    CLI_COMPILE = 1 << 1,
    CLI_INSPECT = 1 << 2,
    CLI_RUN = 1 << 3,
    CLI_BENCH = 1 << 4,
    CLI_COMPARE = 1 << 5,
    CLI_TRAIN = 1 << 6
} cli_command_id;

typedef struct cli_channel_values {
    int count;
    float values[3];
} cli_channel_values;

typedef struct cli_train_settings {
    hx_train_options options;
    const char *data, *eval, *target;
    int epochs, steps, accumulate, warmup, seed, log_every, checkpoint_every;
    int cosine; /* the schedule */
    bool no_shuffle, drop_last, resume;
} cli_train_settings;

/* What the flags and the config file say. Zero means "not given". */
typedef struct cli_settings {
    hx_strings operands;
    bool help, json, verbose;
    const char *config, *output, *method, *qnn_dir;
    int threads;

    hx_custom_ops custom_ops;
    hx_compile_options compile;
    hx_image_options images;
    cli_channel_values mean, std;
    int fill;
    const char *save_config;
    bool graph_text;
    hx_compare_options compare;

    const char *input, *weights, *state_in, *state_out;
    bool updated_inputs, check_data, skip_data_check, skip_input_check;
    int runs;
    bool profile;
    const char *trace;
    hx_power_mode power;

    cli_train_settings train;
    hx_device_options device;
} cli_settings;

/* An option as it was written, on the command line or in the config file. */
typedef struct cli_argument {
    const struct cli_option *option;
    const char *value;
} cli_argument;

typedef struct cli_context cli_context;

typedef struct cli_command {
    cli_command_id id;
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
    HX_LIST(cli_argument) arguments;
    cli_settings settings;
    cli_console console;
    hx_host host;
    hx_arena arena;
    hx_buffer out;
    bool missed_threshold;
    bool runs_pte; /* the program is a .pte's temporary conversion */
};

/* Gives the exit status. */
int cli_main(const cli_program *program, int argc, char **argv);

extern const cli_command cli_run_command, cli_bench_command, cli_train_command;

#endif
