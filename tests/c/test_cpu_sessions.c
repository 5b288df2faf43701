/* What a session does about other threads: how many it starts, and being cancelled. This also runs under
 * ThreadSanitizer. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "cpu/cores.h"
#include "runtime/program.h"
#include "support/outputs.h"
#include "support/support.h"

#define CORPUS TEST_CASES "/../fuzz/corpus/hxp/"

enum { CORES = 8 };

/* `allowed` has a bit for each core. A capacity of 0 leaves that core's file out. */
static int count_fast(unsigned allowed, const int capacities[CORES]) {
    char root[] = "/tmp/hexcast-cores-XXXXXX", folders[CORES][64], files[CORES][96], text[16];
    assert_non_null(mkdtemp(root));
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int core = 0; core < CORES; core++) {
        if (allowed >> core & 1) CPU_SET(core, &set);
        (void)snprintf(folders[core], sizeof *folders, "%s/cpu%d", root, core);
        (void)snprintf(files[core], sizeof *files, "%s/cpu%d/cpu_capacity", root, core);
        assert_int_equal(mkdir(folders[core], S_IRWXU), 0);
        int length = snprintf(text, sizeof text, "%d\n", capacities[core]);
        if (capacities[core]) assert_int_equal(hx_write_file(files[core], text, length, NULL), HX_OK);
    }
    int count = hx_count_fast_cores(root, &set);
    for (int core = 0; core < CORES; core++) unlink(files[core]), rmdir(folders[core]);
    rmdir(root);
    return count;
}

static void little_cores_are_not_counted(void **state) {
    (void)state;
    const int three_kinds[] = {280, 280, 280, 855, 855, 855, 855, 1024};
    assert_int_equal(count_fast(0xff, three_kinds), 5);
    assert_int_equal(count_fast(0x0f, three_kinds), 1);
    assert_int_equal(count_fast(0x07, three_kinds), 3); /* an app in the background may have only these */
    assert_int_equal(count_fast(0xff, (int[]){765, 765, 765, 765, 765, 765, 1024, 1024}), 8);
    assert_int_equal(count_fast(0x7f, (int[]){280, 280, 280, 0, 855, 855, 855, 1024}), 7);
}

typedef struct fixture {
    hx_program *program;
    hx_session *session;
    hx_arena arena;
    hx_input input;
    hx_output *outputs;
    int steps;
} fixture;

static void open_fixture(fixture *f, const char *path) {
    *f = (fixture){0};
    assert_int_equal(hx_program_load_file(path, NULL, &f->program, NULL), HX_OK);
    assert_int_equal(hx_session_create(f->program, NULL, &f->session, NULL), HX_OK);
    const hx_graph *graph = f->program->methods[0].graph;
    float *x = hx_arena_alloc(&f->arena, 1, hx_bytes(graph->inputs[0]));
    for (int64_t i = 0; i < hx_count(graph->inputs[0]); i++) x[i] = (float)(i % 5) / 5 + 0.1f;
    f->input = (hx_input){x, hx_bytes(graph->inputs[0])};
    f->outputs = outputs_for(&f->arena, graph);
    f->session->profile_user = f;
}

static void close_fixture(fixture *f) {
    hx_session_destroy(f->session);
    hx_program_destroy(f->program);
    hx_arena_free(&f->arena);
}

static hx_status run(fixture *f) {
    f->steps = 0;
    return hx_session_run(f->session, 0, &f->input, 1, f->outputs, f->program->methods[0].info.output_count, NULL);
}

static uint64_t result_of_run(fixture *f) {
    assert_int_equal(run(f), HX_OK);
    return hx_hash(f->outputs[0].data, f->outputs[0].bytes, 0);
}

static void cancel_after_step(void *user, const hx_node *node, const char *kernel, double start_ms, double end_ms) {
    (void)node, (void)kernel, (void)start_ms, (void)end_ms;
    fixture *f = user;
    f->steps++;
    hx_session_set_cancelled(f->session, true);
}

static void carry_on(fixture *f) {
    f->session->profile = NULL;
    hx_session_set_cancelled(f->session, false);
}

static void a_run_stops_at_its_next_step(void **state) {
    (void)state;
    fixture f;
    open_fixture(&f, CORPUS "conv.hxp");
    uint64_t expected = result_of_run(&f);
    f.session->profile = cancel_after_step;
    assert_int_equal(run(&f), HX_CANCELLED);
    assert_int_equal(f.steps, 1);
    assert_int_equal(run(&f), HX_CANCELLED);
    carry_on(&f);
    assert_int_equal(result_of_run(&f), expected);
    close_fixture(&f);
}

static uint64_t hash_of_state(const fixture *f) {
    uint64_t hash = 0;
    for (size_t i = 0; i < f->program->variables.count; i++)
        hash = hx_hash(f->session->variables[i], hx_program_variable(f->program, i)->bytes, hash);
    return hash;
}

static void a_run_that_changes_state_is_whole_or_not_at_all(void **state) {
    (void)state;
    fixture f;
    open_fixture(&f, CORPUS "state.hxp");
    uint64_t initial = hash_of_state(&f), expected = result_of_run(&f), changed = hash_of_state(&f);
    assert_int_not_equal(initial, changed);
    hx_session_reset_state(f.session);
    f.session->profile = cancel_after_step;
    assert_int_equal(result_of_run(&f), expected);
    assert_true(f.steps > 1);
    assert_int_equal(hash_of_state(&f), changed);
    hx_session_reset_state(f.session);
    assert_int_equal(run(&f), HX_CANCELLED);
    assert_int_equal(hash_of_state(&f), initial);
    close_fixture(&f);
}

static void *cancel(void *session) {
    hx_session_set_cancelled(session, true);
    return NULL;
}

static void another_thread_may_cancel(void **state) {
    (void)state;
    fixture f;
    open_fixture(&f, CORPUS "conv.hxp");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel, f.session), 0);
    hx_status status = HX_OK;
    while (status == HX_OK) status = run(&f);
    assert_int_equal(status, HX_CANCELLED);
    pthread_join(thread, NULL);
    close_fixture(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(little_cores_are_not_counted),
        cmocka_unit_test(a_run_stops_at_its_next_step),
        cmocka_unit_test(a_run_that_changes_state_is_whole_or_not_at_all),
        cmocka_unit_test(another_thread_may_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
