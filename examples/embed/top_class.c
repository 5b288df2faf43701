/* The whole runtime API that a classifier needs. Reads one raw input from standard input, and prints its class.
 *
 *     cc top_class.c -lhexcast -lm -lpthread -ldl -o top_class
 *     ./top_class model.hxp <input.bin
 */
#include <stdio.h>
#include <stdlib.h>

#include <hexcast/runtime.h>

static hx_status fail(hx_error *error, hx_status code, const char *message) {
    snprintf(error->message, sizeof error->message, "%s", message);
    return error->code = code;
}

static hx_status classify(hx_session *session, const hx_method_info *method, hx_error *error) {
    if (method->input_count != 1 || method->output_count != 1 || method->outputs[0]->dtype != HX_F32)
        return fail(error, HX_UNSUPPORTED, "this example takes one input and one float32 output");
    size_t input_bytes = method->inputs[0]->bytes, score_bytes = method->outputs[0]->bytes;
    void *pixels = malloc(input_bytes);
    float *scores = malloc(score_bytes);
    hx_input input = {.data = pixels, .bytes = input_bytes};
    hx_output output = {.data = scores, .bytes = score_bytes};

    hx_status status;
    if (!pixels || !scores)
        status = fail(error, HX_NO_MEMORY, "out of memory");
    else if (fread(pixels, 1, input_bytes, stdin) != input_bytes)
        status = fail(error, HX_BAD_INPUT, "the input is too short");
    else
        status = hx_session_run(session, 0, &input, 1, &output, 1, error);

    if (status == HX_OK) {
        size_t best = 0;
        for (size_t i = 1; i < score_bytes / sizeof *scores; i++)
            if (scores[i] > scores[best]) best = i;
        printf("%zu\n", best);
    }
    free(pixels);
    free(scores);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: top_class PROGRAM.hxp <INPUT\n");
        return 2;
    }
    hx_error error;
    hx_program *program = NULL;
    hx_session *session = NULL;
    hx_session_options options = {.size = sizeof options, .threads = 2};
    hx_status status = hx_program_load_file(argv[1], NULL, &program, &error);
    if (status == HX_OK) status = hx_session_create(program, &options, &session, &error);
    if (status == HX_OK) status = classify(session, hx_program_method(program, 0), &error);
    if (status != HX_OK) fprintf(stderr, "%s: %s\n", hx_status_name(status), error.message);
    hx_session_destroy(session);
    hx_program_destroy(program);
    return status != HX_OK;
}
