/* What run and bench share: a loaded program, one of its methods, its data, and buffers for one call. */
#ifndef HX_TOOLS_CLI_MODEL_H
#define HX_TOOLS_CLI_MODEL_H

#include "formats/tensor_file.h"
#include "tools/cli/selection.h"

typedef struct cli_model {
    hx_program *program;
    hx_session *session;
    double load_ms; /* the time to load the program and create the session */

    cli_selection selected;
    void **input_buffers;
    hx_input *inputs;
    hx_output *outputs;
    void **initial_state;        /* by variable: the state that --weights or --state-in gives, or NULL */
    const char *trained_classes; /* the class names in the --weights file, or NULL */
} cli_model;

/* Loads the program, chooses the method, opens --input and allocates buffers. Close the model even after a failure. */
hx_status cli_model_open(cli_context *cli, cli_model *model, hx_error *error);
/* The first and last steps of cli_model_open, for callers that choose the method themselves. cli_model_load loads the
 * program, creates the session and sets its variables. cli_model_allocate makes the buffers for `method`. */
hx_status cli_model_load(cli_context *cli, cli_model *model, hx_error *error);
hx_status cli_model_allocate(hx_arena *arena, cli_model *model, hx_error *error);
/* cli_model_close does this too. */
void cli_model_release_buffers(cli_model *model);
/* Opens a file of weights, state or a checkpoint, and verifies its checksum unless --skip-data-check is given. */
hx_status cli_open_variables(cli_context *cli, const char *path, hx_tensor_file *out_file, hx_error *error);
void cli_model_close(cli_model *model);

/* The names from --classes, --weights or the program. The list is empty if there are none. */
hx_status cli_model_class_names(cli_context *cli, const cli_model *model, hx_strings *out, hx_error *error);

hx_status cli_model_reset_state(cli_model *model, hx_error *error);
hx_status cli_model_call(cli_model *model, hx_error *error);

double cli_peak_rss_mb(void);
/* Names the engine for a message, as in "the HTP emulator". */
const char *cli_engine_phrase(hx_engine engine);

#endif
