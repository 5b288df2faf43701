/* Every flag, in one table that drives parsing, config files and help. */
#ifndef HX_TOOLS_CLI_OPTIONS_H
#define HX_TOOLS_CLI_OPTIONS_H

#include "tools/cli/cli.h"

/* Each kind fills a member of the type beside it. */
typedef enum cli_kind {
    CLI_SWITCH,   /* bool */
    CLI_TEXT,     /* const char * */
    CLI_LIST,     /* hx_strings: the flag may be repeated */
    CLI_COUNT,    /* int: a positive number, or one of the choices */
    CLI_CHOICE,   /* int, or an enum: one of the choices */
    CLI_POSITIVE, /* double: a positive number, or what the choice "0" gives */
    CLI_CHANNELS  /* cli_channel_values */
} cli_kind;

typedef struct cli_choice {
    const char *name;
    int value;
} cli_choice;

enum cli_option_flags {
    CLI_HOST_ONLY = 1, /* hexcast-run lacks it */
    CLI_READS_DATA = 2,
    CLI_READS_FILE = 4,
    CLI_WRITES_FILE = 8,
    CLI_NAMES_PATH = CLI_READS_DATA | CLI_READS_FILE | CLI_WRITES_FILE,
    CLI_NEEDS_DEVICE = 16,
    CLI_NOT_FORWARDED = 32 /* to hexcast-run on a device, as all others that it has are */
};

typedef struct cli_option {
    const char *name, *value_name;
    unsigned commands; /* of cli_command_id */
    cli_kind kind;
    size_t offset; /* in cli_settings */
    const char *help;
    unsigned flags;
    char letter;
    const cli_choice *choices; /* ends with a NULL name */
    const char *updates;       /* the one option whose file it may overwrite */
    const char *runner_help;   /* where hexcast-run takes less */
} cli_option;

extern const cli_option cli_options[]; /* ends with a NULL name */

bool cli_option_applies(const cli_context *cli, const cli_option *option);

/* The help for the context's command, or for the program if it has none. */
void cli_write_help(cli_context *cli);

#endif
