/* Loads a program as a device does, with QNN in this process, and runs its one input from stdin to stdout. Says on
 * stderr which part it ran, and on what. QNN's folder is in QNN_SDK_ROOT. */
#include <stdio.h>

#include "runtime/program.h"

enum { MOST_BYTES = 4096 };

static hx_status run(hx_program *program, hx_error *error) {
    static float in[MOST_BYTES / sizeof(float)], out[MOST_BYTES / sizeof(float)];
    hx_input input = {in, fread(in, 1, sizeof in, stdin)};
    hx_output output = {out, HX_MIN(hx_program_method(program, 0)->outputs[0]->bytes, sizeof out)};
    hx_session *session;
    HX_TRY(hx_session_create(program, NULL, &session, error));
    hx_status status = hx_session_run(session, 0, &input, 1, &output, 1, error);
    hx_session_destroy(session);
    fwrite(out, 1, output.bytes, stdout);
    fprintf(stderr, "ran %s on the %s\n", program->module.socs.items[0].name,
            hx_engine_name(hx_program_engine(program)));
    return status;
}

int main(int argc, char **argv) {
    hx_program *program = NULL;
    hx_error error;
    hx_status status = hx_program_load_on(HX_ENGINE_DEVICE, argv[argc - 1], NULL, &program, &error);
    if (status == HX_OK) status = run(program, &error);
    hx_program_destroy(program);
    if (status != HX_OK) fprintf(stderr, "%s\n", error.message);
    return status != HX_OK;
}
