/* The runtime's device path, with QNN in this process behind tests/c/qnn_wrapper, which records the calls that only a
 * device understands and runs the rest on the emulator. */
#include "support/support.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hexcast/files.h"
#include "ir/custom_op.h"
#include "npu/partition/placement.h"
#include "qnn/fastrpc.h"
#include "qnn/npu.h"
#include "qnn/search.h"
#include "qnn/shared_memory.h"

/* Contexts are loaded at the highest clocks. */
#define BOOSTED(calls) "vote corner a0\n" calls "withdraw\n"
#define RAISED "vote corner a0\npolling on\n"
#define RELAXED "vote corner 40\npolling off\n"

typedef struct rig {
    test_context t;
    hx_module module;
    hx_npu *npu;
    char wrapper[HX_MAX_PATH];
    int log;
} rig;

static hx_preparer *open_preparer(test_context *t, const char *soc, int vtcm_mb) {
    hx_preparer_options options = {0};
    hx_preparer *preparer = NULL;
    EXPECT_OK(t, hx_soc_resolve(&(hx_soc){soc, .vtcm_mb = vtcm_mb}, &options.soc, &t->error));
    EXPECT_OK(t, hx_preparer_open(&options, &preparer, &t->error));
    return preparer;
}

static hx_graph *build_layer(test_context *t) {
    hx_builder *b = test_build(t);
    hx_value *x = test_input(t, HX_F32, HX_SHAPE(2, 8));
    return test_finish(t, hx_linear(b, x, test_random_constant(t, HX_SHAPE(8, 8)), NULL));
}

/* A result that is needed twice, and is too large for 1 MB of VTCM. */
static hx_graph *build_spilling_layers(test_context *t) {
    hx_builder *b = test_build(t);
    hx_value *x = hx_along(b, HX_OP_SOFTMAX, test_input(t, HX_F32, HX_SHAPE(1024, 512)), 1);
    return test_finish(t, hx_sub(b, x, hx_along(b, HX_OP_MEAN, x, 0)));
}

/* Adds a method that is one partition, in a context of its own. */
static void add_method(rig *r, hx_graph *graph, int vtcm_mb) {
    test_context *t = &r->t;
    hx_preparer *preparer = open_preparer(t, "SM8650", vtcm_mb);
    hx_placement p;
    hx_netlist net;
    hx_prepared prepared = {0};
    hx_method method = {"forward"};
    EXPECT_OK(t, hx_placement_init(&p, method.name, graph, &t->error));
    EXPECT_OK(t, hx_placement_group(&p, &t->error));
    p.partitions.items[0].context = r->module.contexts.count;
    EXPECT_OK(t, hx_placement_assemble(&p, &method.graph, &t->error));
    EXPECT_OK(t, hx_preparer_lower(preparer, method.graph->nodes[0]->opaque->body, &net, &t->error));
    EXPECT_OK(t, hx_preparer_prepare(preparer, &(hx_named_netlist){method.name, &net}, 1, &prepared, &t->error));
    hx_blob *binary = prepared.binary;
    hx_npu_context context = {"SM8650", 57, 75, vtcm_mb, "2.36.0", false, binary->data, binary->size, binary};
    hx_arena *arena = &r->module.ir.arena;
    assert_true(HX_PUSH(arena, &r->module.methods, method) && HX_PUSH(arena, &r->module.contexts, context));
    hx_net_free(&net);
    hx_placement_free(&p);
    hx_preparer_close(preparer);
}

static int set_up(void **state) {
    rig *r = *state = calloc(1, sizeof *r);
    hx_qnn_location real;
    if (!r || hx_qnn_find_libraries(NULL, &real, NULL) != HX_OK || !realpath("/proc/self/exe", r->wrapper)) return 1;
    char *name = strrchr(r->wrapper, '/'), log_path[64];
    snprintf(name, sizeof r->wrapper - (size_t)(name - r->wrapper), "/qnn_wrapper");
    r->log = memfd_create("calls", 0);
    snprintf(log_path, sizeof log_path, "/proc/self/fd/%d", r->log);
    setenv("WRAPPED_QNN", real.folder, 1);
    setenv("WRAPPER_LOG", log_path, 1);
    setenv("WRAPPER_HTP", "75", 1);
    unsetenv("WRAPPER_NO_POLLING");
    unsetenv("WRAPPER_NO_VOTES");
    unsetenv("WRAPPER_NO_RPCMEM");
    test_begin(&r->t, 1);
    add_method(r, build_layer(&r->t), 8);
    return 0;
}

static int tear_down(void **state) {
    rig *r = *state;
    hx_npu_unload(r->npu);
    hx_module_free(&r->module);
    test_end(&r->t);
    close(r->log);
    free(r);
    return 0;
}

static hx_status load(rig *r, hx_npu **out_npu) {
    return hx_npu_load_on(HX_ENGINE_DEVICE, &r->module, r->wrapper, out_npu, &r->t.error);
}

/* Checks the calls since the last time. */
static void expect_calls(const rig *r, const char *expected) {
    char calls[1024] = "";
    assert_true(read(r->log, calls, sizeof calls - 1) >= 0);
    assert_string_equal(calls, expected);
}

/* Likewise, once another thread has had the time to make them. */
static void await_calls(const rig *r, const char *expected) {
    off_t wanted = lseek(r->log, 0, SEEK_CUR) + (off_t)strlen(expected);
    struct stat log;
    for (int tries = 0; tries < 6000 && fstat(r->log, &log) == 0 && log.st_size < wanted; tries++) usleep(10000);
    expect_calls(r, expected);
}

static size_t count_calls(const rig *r, const char *call) {
    static char calls[1 << 16];
    ssize_t size = read(r->log, calls, sizeof calls - 1);
    assert_true(size >= 0);
    calls[size] = '\0';
    size_t count = 0;
    for (const char *next = calls; (next = strstr(next, call)); next++) count++;
    return count;
}

static void run_method(rig *r, size_t method, void *input, void *output) {
    const hx_graph *graph = r->module.methods.items[method].graph;
    memcpy(input, test_random_inputs(&r->t, graph)[0], hx_bytes(graph->inputs[0]));
    EXPECT_OK(&r->t, hx_npu_run(r->npu, graph->nodes[0], (const void *[]){input}, &output, &r->t.error));
    test_expect_outputs(graph, test_run_reference(&r->t, graph, &input), &output, 50);
}

static void run_in(rig *r, void *input, void *output) { run_method(r, 0, input, output); }
static void run(rig *r) { run_in(r, (float[16]){0}, (float[16]){0}); }

static void programs_share_one_connection(void **state) {
    rig *r = *state;
    hx_npu *first = NULL;
    EXPECT_OK(&r->t, load(r, &first));
    EXPECT_OK(&r->t, load(r, &r->npu));
    hx_npu_unload(first);
    run(r);
    expect_calls(r, "open\n" BOOSTED("restore\n") BOOSTED("restore\n") "execute handles 0\n");
}

static void another_chip_is_refused_before_qnn_sees_the_context(void **state) {
    rig *r = *state;
    setenv("WRAPPER_HTP", "73", 1);
    assert_int_equal(load(r, &r->npu), HX_VERSION_SKEW);
    expect_calls(r, "");
}

static void a_context_that_does_not_fit_its_node_is_refused(void **state) {
    rig *r = *state;
    add_method(r, build_spilling_layers(&r->t), 1);
    hx_npu_context *contexts = r->module.contexts.items, first = contexts[0];
    contexts[0] = contexts[1];
    contexts[1] = first;
    assert_int_equal(load(r, &r->npu), HX_BAD_FILE);
    assert_int_equal(hx_npu_load(&r->module, NULL, &r->npu, &r->t.error), HX_BAD_FILE);
}

static void contexts_share_one_spill_buffer(void **state) {
    rig *r = *state;
    add_method(r, build_spilling_layers(&r->t), 1);
    EXPECT_OK(&r->t, load(r, &r->npu));
    expect_calls(r, "open\n" BOOSTED("restore making a spill buffer\nrestore joining a spill buffer\n"));
}

static void a_fast_vote_is_relaxed_while_idle_and_replaced_by_the_next(void **state) {
    rig *r = *state;
    EXPECT_OK(&r->t, load(r, &r->npu));
    EXPECT_OK(&r->t, hx_npu_set_power(r->npu, HX_POWER_BURST, &r->t.error));
    await_calls(r, "open\n" BOOSTED("restore\n") RAISED RELAXED);
    run(r);
    await_calls(r, RAISED "execute handles 0\n" RELAXED);
    EXPECT_OK(&r->t, hx_npu_set_power(r->npu, HX_POWER_BALANCED, &r->t.error));
    hx_npu_unload(r->npu);
    r->npu = NULL;
    expect_calls(r, "withdraw\nvote corner 70\nwithdraw\n");
}

static void polling_ends_with_the_last_program_that_wants_it(void **state) {
    rig *r = *state;
    hx_npu *npus[2];
    for (size_t i = 0; i < HX_COUNT(npus); i++) EXPECT_OK(&r->t, load(r, &npus[i]));
    for (size_t i = 0; i < HX_COUNT(npus); i++)
        EXPECT_OK(&r->t, hx_npu_set_power(npus[i], HX_POWER_BURST, &r->t.error));
    for (size_t i = 0; i < HX_COUNT(npus); i++) hx_npu_unload(npus[i]);
    assert_int_equal(count_calls(r, "polling off"), 1);
}

static void a_chip_without_polling_gets_its_clocks(void **state) {
    rig *r = *state;
    setenv("WRAPPER_NO_POLLING", "1", 1);
    EXPECT_OK(&r->t, load(r, &r->npu));
    EXPECT_OK(&r->t, hx_npu_set_power(r->npu, HX_POWER_SUSTAINED, &r->t.error));
    assert_int_equal(count_calls(r, "vote corner 80"), 1);
}

static void a_system_without_votes_loads_and_runs(void **state) {
    rig *r = *state;
    setenv("WRAPPER_NO_VOTES", "1", 1);
    EXPECT_OK(&r->t, load(r, &r->npu));
    assert_int_equal(hx_npu_set_power(r->npu, HX_POWER_BURST, &r->t.error), HX_QNN_ERROR);
    assert_non_null(strstr(r->t.error.message, "takes no power votes"));
    run(r);
}

static void without_shared_memory_buffers_are_ordinary(void **state) {
    rig *r = *state;
    setenv("WRAPPER_NO_RPCMEM", "1", 1);
    EXPECT_OK(&r->t, load(r, &r->npu));
    char *buffer = hx_npu_allocate_buffer(r->npu, 128);
    assert_non_null(buffer);
    run_in(r, buffer, buffer + 64);
    assert_int_equal(hx_npu_describe(r->npu).copied_bytes, 128);
}

/* As prefill and decode do when they share their weights. The emulator cannot load such a context, so it is made up. */
static void graphs_of_a_context_share_a_registration(void **state) {
    rig *r = *state;
    hx_shared_memory memory = {0};
    EXPECT_OK(&r->t, hx_qnn_connect(&(hx_qnn_settings){r->wrapper}, &memory.qnn, &r->t.error));
    void *cache = hx_shared_allocate(&memory, 64);
    qnn_tensor prefill = {.name = "cache", .rank = 1, .dims = (uint32_t[]){64}, .data = cache, .data_bytes = 64},
               decode = prefill, foreign = prefill, smaller = prefill;
    smaller.dims = (uint32_t[]){32};
    hx_qnn_context one = {.handle = &one}, other = {.handle = &other};
    qnn_tensor *tensors[] = {&prefill, &decode, &smaller, &foreign};
    for (size_t i = 0; i < HX_COUNT(tensors); i++)
        hx_shared_use_handles(&memory, tensors[i] == &foreign ? &other : &one,
                              &(hx_qnn_graph){.input_count = 1, .inputs = tensors[i]});
    assert_true(prefill.memory_kind && decode.memory_kind && foreign.memory_kind && !smaller.memory_kind);
    assert_true(decode.data == prefill.data && foreign.data != prefill.data && smaller.data == cache);
    hx_shared_free(&memory);
    hx_qnn_disconnect();
}

static void a_buffer_takes_more_than_64_tensors(void **state) {
    enum { PLACES = 66, BYTES = 64 };
    rig *r = *state;
    EXPECT_OK(&r->t, load(r, &r->npu));
    char *buffer = hx_npu_allocate_buffer(r->npu, (size_t)PLACES * BYTES);
    for (size_t i = 0; i < PLACES; i += 2) run_in(r, buffer + i * BYTES, buffer + (i + 1) * BYTES);
    assert_int_equal(hx_npu_describe(r->npu).copied_bytes, 0);
}

static void offering_a_skel_leaves_the_old_environment_readable(void **state) {
    rig *r = *state;
    hx_scratch *scratch;
    EXPECT_OK(&r->t, hx_scratch_create(NULL, NULL, &scratch, &r->t.error));
    const char *folder = hx_scratch_path(scratch),
               *skel = hx_arena_printf(&r->t.ir.arena, "%s/" HX_SKEL_FORMAT, folder, 75);
    EXPECT_OK(&r->t, hx_write_file(skel, "", 0, &r->t.error));
    unsetenv("ADSP_LIBRARY_PATH");
    setenv("DSP_LIBRARY_PATH", "/theirs", 1);
    char **old = environ;
    for (int times = 0; times < 2; times++) EXPECT_OK(&r->t, hx_offer_skel(folder, 75, &r->t.error));
    assert_string_equal(getenv("DSP_LIBRARY_PATH"), hx_arena_printf(&r->t.ir.arena, "%s;/theirs", folder));
    assert_string_equal(getenv("ADSP_LIBRARY_PATH"), hx_arena_printf(&r->t.ir.arena, "%s;" HX_DSP_FOLDERS, folder));
    while (*old && strcmp(*old, "DSP_LIBRARY_PATH=/theirs") != 0) old++;
    assert_non_null(*old);
    hx_scratch_destroy(scratch);
}

static void shared_buffers_are_registered_once(void **state) {
    rig *r = *state;
    EXPECT_OK(&r->t, load(r, &r->npu));
    void *buffer = hx_npu_allocate_buffer(r->npu, 128);
    run_in(r, buffer, (char *)buffer + 64);
    run_in(r, buffer, (float[16]){0});
    hx_npu_release_buffer(r->npu, buffer);
    expect_calls(r,
                 "open\n" BOOSTED("restore\n") "rpcmem_alloc heap 25 flags 1\nregister offset 0\nregister offset 64\n"
                                               "execute handles 2\nexecute handles 1\nderegister offset 0\nderegister "
                                               "offset 64\nrpcmem_free\n");
}

static void a_dsp_restart_restores_contexts_votes_and_buffers(void **state) {
    rig *r = *state;
    EXPECT_OK(&r->t, load(r, &r->npu));
    EXPECT_OK(&r->t, hx_npu_set_power(r->npu, HX_POWER_BALANCED, &r->t.error));
    void *buffer = hx_npu_allocate_buffer(r->npu, 64);
    expect_calls(r, "open\n" BOOSTED("restore\n") "vote corner 70\nrpcmem_alloc heap 25 flags 1\n");
    setenv("WRAPPER_RESTART", "1", 1);
    run_in(r, buffer, (float[16]){0});
    expect_calls(r, "register offset 0\nrestart\nderegister offset 0\nwithdraw\n" BOOSTED(
                        "restore\n") "vote corner 70\n"
                                     "register offset 0\nexecute handles 1\n");
}

static void op_packages_are_registered_before_every_restore(void **state) {
    rig *r = *state;
    const hx_op_package packages[] = {{"/dev/null", "MyOpsInterfaceProvider"},
                                      {"dsp.so", "MyOpsInterfaceProvider", true}};
    r->module.op_packages = (hx_op_packages){packages, HX_COUNT(packages)};
#define LOADING \
    "package /dev/null MyOpsInterfaceProvider CPU\npackage dsp.so MyOpsInterfaceProvider HTP\n" BOOSTED("restore\n")
    EXPECT_OK(&r->t, load(r, &r->npu));
    setenv("WRAPPER_RESTART", "1", 1);
    run(r);
    expect_calls(r, "open\n" LOADING "restart\n" LOADING "execute handles 0\n");
}

static void an_op_of_a_package_needs_its_build_for_the_dsp(void **state) {
    rig *r = *state;
    const hx_type types[] = {{HX_F32, HX_SHAPE(8)}, {HX_F32, HX_SHAPE(8)}};
    const hx_custom_op custom = {{"my_ops::mul3"}, .package = "MyOps", .type = "Mul3"};
    const hx_opaque mul3 = {HX_OPAQUE_CUSTOM, custom.call.op, .types = types, 1, 1, &custom};
    hx_builder *b = test_build(&r->t);
    hx_value *x = test_input(&r->t, HX_F32, types->shape), *y;
    hx_emit_node(b, &(hx_node_spec){HX_OP_OPAQUE, &x, 1, .opaque = &mul3}, &y);
    hx_placement p;
    hx_method method = {"packaged"};
    EXPECT_OK(&r->t, hx_placement_init(&p, method.name, test_finish(&r->t, y), &r->t.error));
    EXPECT_OK(&r->t, hx_placement_group(&p, &r->t.error));
    EXPECT_OK(&r->t, hx_placement_assemble(&p, &method.graph, &r->t.error));
    assert_true(HX_PUSH(&r->module.ir.arena, &r->module.methods, method));
    hx_placement_free(&p);

    static const hx_op_package package = {"/dev/null", "MyOpsInterfaceProvider"};
    r->module.op_packages = (hx_op_packages){&package, 1};
    assert_int_equal(load(r, &r->npu), HX_UNSUPPORTED);
    assert_non_null(strstr(r->t.error.message, "MyOps: name its build for the DSP"));
    expect_calls(r, "");
}

/* In this process QNN is global and set to one SoC for good. Preparing checks each binary's own HTP version. */
static void qnn_in_this_process_does_not_disturb_compiling(void **state) {
    rig *r = *state;
    test_context *t = &r->t;
    assert_non_null(
        dlopen(hx_arena_printf(&t->ir.arena, "%s/" HX_QNN_LIBRARY, getenv("WRAPPED_QNN")), RTLD_NOW | RTLD_GLOBAL));
    EXPECT_OK(t, load(r, &r->npu));
    run(r);
    hx_graph *graph = build_layer(t);
    hx_preparer *preparers[] = {open_preparer(t, "SM8450", 0), open_preparer(t, "SM8850", 0)};
    for (size_t i = 0; i < HX_COUNT(preparers); i++) {
        void **in = test_random_inputs(t, graph), **out = test_output_buffers(t, graph);
        EXPECT_OK(t, hx_preparer_emulate(preparers[i], graph, (const void *const *)in, out, &t->error));
        test_expect_outputs(graph, test_run_reference(t, graph, in), out, 50);
        hx_preparer_close(preparers[i]);
    }
    hx_graph_destroy(graph);
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(programs_share_one_connection),
        RIGGED(another_chip_is_refused_before_qnn_sees_the_context),
        RIGGED(a_context_that_does_not_fit_its_node_is_refused),
        RIGGED(contexts_share_one_spill_buffer),
        RIGGED(a_fast_vote_is_relaxed_while_idle_and_replaced_by_the_next),
        RIGGED(polling_ends_with_the_last_program_that_wants_it),
        RIGGED(a_chip_without_polling_gets_its_clocks),
        RIGGED(a_system_without_votes_loads_and_runs),
        RIGGED(without_shared_memory_buffers_are_ordinary),
        RIGGED(graphs_of_a_context_share_a_registration),
        RIGGED(a_buffer_takes_more_than_64_tensors),
        RIGGED(offering_a_skel_leaves_the_old_environment_readable),
        RIGGED(shared_buffers_are_registered_once),
        RIGGED(a_dsp_restart_restores_contexts_votes_and_buffers),
        RIGGED(op_packages_are_registered_before_every_restore),
        RIGGED(an_op_of_a_package_needs_its_build_for_the_dsp),
        RIGGED(qnn_in_this_process_does_not_disturb_compiling),
    };
    if (!HX_QNN_EMULATES) return puts("skipped: the HTP emulator needs x86-64") < 0;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
