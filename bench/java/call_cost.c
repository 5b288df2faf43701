/* Times a program's first method on zeros, on one thread, as CallCost.java does from Java. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/program.h"

enum { ROUNDS = 41, CALLS = 10000 };

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static hx_status time_calls(hx_session *session, hx_arena *arena, hx_error *error) {
    const hx_loaded_method *method = &session->program->methods[0];
    size_t input_count = method->info.input_count;
    void **buffers = hx_buffers_for(arena, method->graph->inputs, input_count);
    hx_input *inputs = HX_NEW(arena, hx_input, input_count);
    void **results = hx_buffers_for(arena, method->graph->outputs, method->info.output_count);
    hx_output *outputs = HX_NEW(arena, hx_output, method->info.output_count);
    if (!buffers || !inputs || !results || !outputs) return hx_fail_memory(error);
    for (size_t i = 0; i < method->info.output_count; i++)
        outputs[i] = (hx_output){results[i], method->info.outputs[i]->bytes};
    for (size_t i = 0; i < input_count; i++) inputs[i] = (hx_input){buffers[i], method->info.inputs[i]->bytes};
    double microseconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start_ms = hx_now_ms();
        for (int i = 0; i < CALLS; i++)
            HX_TRY(hx_session_run(session, 0, inputs, input_count, outputs, method->info.output_count, error));
        microseconds[round] = (hx_now_ms() - start_ms) * 1e3 / CALLS;
    }
    qsort(microseconds, ROUNDS, sizeof *microseconds, compare);
    printf("C: %.2f\n", microseconds[ROUNDS / 2]);
    return HX_OK;
}

int main(int argc, char **argv) {
    hx_program *program = NULL;
    hx_session *session = NULL;
    hx_session_options options = {.size = sizeof options, .threads = 1};
    hx_arena arena = {0};
    hx_error error;
    hx_status status = hx_program_load_file(argc == 2 ? argv[1] : NULL, NULL, &program, &error);
    if (status == HX_OK) status = hx_session_create(program, &options, &session, &error);
    if (status == HX_OK) status = time_calls(session, &arena, &error);
    if (status != HX_OK) (void)fprintf(stderr, "%s\n", error.message);
    hx_arena_free(&arena);
    hx_session_destroy(session);
    hx_program_destroy(program);
    return status != HX_OK;
}
