/* Every option, in the one table that serves flags, config files, Python's keywords and --help.
 *
 * To add an option, give it a member in hx_settings (or in a public options struct there) and a row in table.c. */
#ifndef HX_OPTIONS_TABLE_H
#define HX_OPTIONS_TABLE_H

#include "options/settings.h"

/* The kind of an option decides how its text is parsed, and the type of its member in hx_settings. */
typedef enum hx_option_kind {
    HX_OPT_SWITCH,   /* bool */
    HX_OPT_TEXT,     /* const char * */
    HX_OPT_LIST,     /* hx_strings: the flag may be repeated */
    HX_OPT_COUNT,    /* int: a positive number, or one of the choices */
    HX_OPT_CHOICE,   /* int, or an enum: one of the choices */
    HX_OPT_POSITIVE, /* double: a positive number, or 0 if the choices list "0" */
    HX_OPT_CHANNELS  /* hx_channel_values */
} hx_option_kind;

typedef struct hx_option_choice {
    const char *name;
    int value;
} hx_option_choice;

enum hx_option_flags {
    HX_OPT_HOST_ONLY = 1, /* hexcast-run does not have this option */
    HX_OPT_READS_DATA = 2,
    HX_OPT_READS_FILE = 4,
    HX_OPT_WRITES_FILE = 8,
    HX_OPT_NAMES_PATH = HX_OPT_READS_DATA | HX_OPT_READS_FILE | HX_OPT_WRITES_FILE,
    HX_OPT_NEEDS_DEVICE = 16,
    HX_OPT_NOT_FORWARDED = 32 /* --device does not pass this option on to hexcast-run as it was given */
};

typedef struct hx_option {
    const char *name, *value_name;
    unsigned commands; /* the commands that take this option, as a mask of hx_command */
    hx_option_kind kind;
    size_t offset; /* of the option's member in hx_settings */
    const char *help;
    unsigned flags;
    char letter;
    const hx_option_choice *choices; /* ends with a NULL name */
    const char *updates;             /* another option, whose file this output is allowed to overwrite */
    const char *runner_help;         /* replaces `help` in hexcast-run, which reads fewer formats */
} hx_option;

extern const hx_option hx_option_table[]; /* ends with a NULL name */

extern const hx_option_choice hx_power_modes[], hx_image_fits[], hx_channel_orders[], hx_interpolations[];
/* NULL if no choice has this value. */
const char *hx_name_of_choice(const hx_option_choice *choices, int value);

/* Whether the command that is being parsed takes this option. */
bool hx_option_applies(const hx_settings *settings, const hx_option *option);

#endif
