/* Several programs at once, from several threads. This also runs under ThreadSanitizer. */
#include <pthread.h>

#include "runtime/program.h"
#include "support/outputs.h"
#include "support/support.h"

#define CORPUS TEST_CASES "/../fuzz/corpus/hxp/"

static const char *const PATHS[] = {CORPUS "conv.hxp", CORPUS "attention_w8a8.hxp", CORPUS "state.hxp"};
enum { PROGRAMS = HX_COUNT(PATHS), ROUNDS = 10, CALLS = 3 };

/* Folds the results of a few calls, on a new session, into a hash. 0 on failure. */
static uint64_t hash_results(hx_program *program) {
    const hx_graph *graph = program->methods[0].graph;
    hx_arena arena = {0};
    float *x = hx_arena_alloc(&arena, 1, hx_bytes(graph->inputs[0]));
    for (int64_t i = 0; i < hx_count(graph->inputs[0]); i++) x[i] = (float)(i * 7 % 11) / 5 - 1;
    hx_input input = {x, hx_bytes(graph->inputs[0])};
    hx_output *outputs = outputs_for(&arena, graph);
    hx_session *session;
    uint64_t hash =
        hx_session_create(program, &(hx_session_options){sizeof(hx_session_options), 2}, &session, NULL) == HX_OK;
    for (int call = 0; hash && call < CALLS; call++) {
        hx_status status = hx_session_run(session, 0, &input, 1, outputs, graph->output_count, NULL);
        hash = status == HX_OK ? hx_hash(outputs[0].data, outputs[0].bytes, hash) : 0;
    }
    hx_session_destroy(session);
    hx_arena_free(&arena);
    return hash;
}

typedef struct job {
    const char *path;
    hx_program *shared;
    uint64_t expected;
    int agreements;
    pthread_t thread;
} job;

/* Uses a program that another thread uses too, and loads copies of its own. */
static void *work(void *argument) {
    job *j = argument;
    for (int round = 0; round < ROUNDS; round++) {
        hx_program *own;
        if (hx_program_load_file(j->path, NULL, &own, NULL) != HX_OK) break;
        j->agreements += hash_results(own) == j->expected && hash_results(j->shared) == j->expected;
        hx_program_destroy(own);
    }
    return NULL;
}

static void threads_get_what_one_thread_gets(void **state) {
    (void)state;
    job jobs[2 * PROGRAMS];
    for (size_t i = 0; i < PROGRAMS; i++) {
        hx_program *program;
        assert_int_equal(hx_program_load_file(PATHS[i], NULL, &program, NULL), HX_OK);
        jobs[i] = jobs[PROGRAMS + i] = (job){PATHS[i], program, hash_results(program)};
        assert_int_not_equal(jobs[i].expected, 0);
    }
    for (size_t i = 0; i < HX_COUNT(jobs); i++)
        assert_int_equal(pthread_create(&jobs[i].thread, NULL, work, &jobs[i]), 0);
    for (size_t i = 0; i < HX_COUNT(jobs); i++) assert_int_equal(pthread_join(jobs[i].thread, NULL), 0);
    for (size_t i = 0; i < HX_COUNT(jobs); i++) assert_int_equal(jobs[i].agreements, ROUNDS);
    for (size_t i = 0; i < PROGRAMS; i++) hx_program_destroy(jobs[i].shared);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_get_what_one_thread_gets)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
