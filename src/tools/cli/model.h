/* What run and bench share: a loaded program, one of its methods, its data, and buffers for one call. */
#ifndef HX_TOOLS_CLI_MODEL_H
#define HX_TOOLS_CLI_MODEL_H

#include "formats/tensor_file.h"
#include "hexcast/runtime.h"
#include "tools/cli/context.h"

typedef struct cli_model {
    hx_program *program;
    hx_session *session;
    double load_ms; /* of both */

    size_t method_index;
    const hx_method_info *method;
    hx_dataset *data; /* NULL without --input */
    hx_batch batch;   /* set with the data */
    void **input_buffers;
    hx_input *inputs;
    hx_output *outputs;
    void **initial_state; /* from --weights and --state-in: one for each variable, or NULL where it gives none */
} cli_model;

/* Close the model whatever the result. */
hx_status cli_model_open(cli_context *cli, cli_model *model, hx_error *error);
/* Its two ends: the program, its session and their variables; and buffers for `method`. */
hx_status cli_model_load(cli_context *cli, cli_model *model, hx_error *error);
hx_status cli_model_allocate(hx_arena *arena, cli_model *model, hx_error *error);
/* Opens a file of weights, state or a checkpoint, and looks for damage unless that is turned off. */
hx_status cli_open_variables(cli_context *cli, const char *path, hx_tensor_file *out_file, hx_error *error);
void cli_model_close(cli_model *model);

hx_status cli_model_reset_state(cli_model *model, hx_error *error);
hx_status cli_model_call(cli_model *model, hx_error *error);

double cli_peak_rss_mb(void);
/* The engine, to follow "on" in a sentence. */
const char *cli_engine_phrase(hx_engine engine);

#endif
