/* The whole runtime API that a classifier needs. Reads one raw input from standard input, and prints its class. */
#include <stdio.h>
#include <stdlib.h>

#include <hexcast/runtime.h>

int main(int argc, char **argv) {
    hx_error error = {.message = "usage: top_class PROGRAM.hxp <INPUT, for one input and one float32 output"};
    hx_program *program = NULL;
    hx_session *session = NULL;
    bool ok = argc == 2 && hx_program_load_file(argv[1], NULL, &program, &error) == HX_OK &&
              hx_session_create(program, NULL, &session, &error) == HX_OK;
    const hx_method_info *method = ok ? hx_program_method(program, 0) : NULL;
    ok = ok && method->input_count == 1 && method->output_count == 1 && method->outputs[0]->dtype == HX_F32;
    if (ok) {
        size_t input_bytes = method->inputs[0]->bytes, score_bytes = method->outputs[0]->bytes, best = 0;
        void *pixels = malloc(input_bytes);
        float *scores = malloc(score_bytes);
        hx_input input = {.data = pixels, .bytes = pixels ? fread(pixels, 1, input_bytes, stdin) : 0};
        hx_output output = {.data = scores, .bytes = score_bytes};
        ok = scores && hx_session_run(session, 0, &input, 1, &output, 1, &error) == HX_OK;
        for (size_t i = 1; ok && i < score_bytes / sizeof *scores; i++)
            if (scores[i] > scores[best]) best = i;
        if (ok) printf("%zu\n", best);
        free(pixels);
        free(scores);
    }
    if (!ok) fprintf(stderr, "%s\n", error.message);
    hx_session_destroy(session);
    hx_program_destroy(program);
    return !ok;
}
