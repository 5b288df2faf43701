/* The parsed options of one command. table.c maps each option to a member of hx_settings. */
#ifndef HX_OPTIONS_SETTINGS_H
#define HX_OPTIONS_SETTINGS_H

#include "base/arena.h"
#include "hexcast/compare.h"
#include "hexcast/generate.h"
#include "options/device.h"

typedef enum hx_command {
    HX_CMD_NONE = 0, /* before the command line has named one */
    HX_CMD_DOCTOR = 1 << 0,
    HX_CMD_COMPILE = 1 << 1,
    HX_CMD_INSPECT = 1 << 2,
    HX_CMD_RUN = 1 << 3,
    HX_CMD_BENCH = 1 << 4,
    HX_CMD_COMPARE = 1 << 5,
    HX_CMD_TRAIN = 1 << 6,
    HX_CMD_PRETRAINED = 1 << 7, /* also has most options of HX_CMD_COMPILE: see hx_option_applies */
    HX_CMD_GENERATE = 1 << 8,
    HX_CMD_FETCH = 1 << 9,
    HX_CMD_EXTRACT = 1 << 10
} hx_command;

typedef struct hx_channel_values {
    int count;
    float values[3];
} hx_channel_values;

typedef struct hx_train_settings {
    hx_train_options options;
    const char *data, *eval, *target;
    int epochs, steps, accumulate, warmup, seed, log_every, checkpoint_every;
    int cosine;         /* 1 for the cosine schedule, 0 for a constant rate */
    double random_crop; /* the least share of the area to keep, or 0 */
    bool flip, no_shuffle, drop_last, resume;
} hx_train_settings;

typedef struct hx_pretrained_settings {
    const char *revision;
    int context, chunk, batch;
} hx_pretrained_settings;

typedef struct hx_generate_settings {
    hx_generate_options options;
    const char *prompt, *system;
    bool chat;
} hx_generate_settings;

/* One option with its value as text, as a flag or a config gave it. */
typedef struct hx_given_option {
    const struct hx_option *option;
    const char *value;
} hx_given_option;

/* Start with the first group of members set and all others zero. An option that stays zero was not given. */
typedef struct hx_settings {
    hx_arena *arena;
    const char *program_name, *command_name; /* for messages, as in `hexcast compile` */
    hx_command command;
    bool is_runner; /* the program is hexcast-run, which lacks the options that are HX_OPT_HOST_ONLY */

    HX_LIST(hx_given_option) given;          /* every value that was given, in order */
    HX_LIST(const struct hx_option *) named; /* every option that was given, even if only as an empty list */
    hx_strings operands;                     /* the arguments that are not options, such as the model's path */
    bool help, json, verbose;
    const char *config, *output, *method, *qnn_dir;
    const char *soc; /* for the commands that take one chip; `compile` has a list */
    int threads;

    hx_custom_ops custom_ops;
    hx_compile_options compile;
    hx_image_options images;
    hx_channel_values mean, std;
    int fill;
    const char *save_config;
    bool graph_text;
    hx_compare_options compare;

    const char *input, *weights, *classes, *state_in, *state_out;
    bool updated_inputs, check_data, skip_data_check, skip_input_check;
    int runs, seed, top;
    bool profile;
    const char *trace;
    hx_power_mode power;

    hx_train_settings train;
    hx_pretrained_settings pretrained;
    hx_generate_settings generate;
    hx_device_options device;
} hx_settings;

#endif
