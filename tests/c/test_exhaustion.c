/* Fails one allocation at a time, hx_host's and the C heap's, which json-c uses. Each call must then say that memory
 * ran out, or give what it gives otherwise, and leak nothing.
 *
 * Under ASan every small object is an allocation, so by default only the first beneath each call in the code fails.
 * With --all, each does. Models named on the command line take the corpus's place. */
#include <errno.h>
#include <execinfo.h>
#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hexcast/config.h"
#include "hexcast/files.h"
#include "runtime/program.h"
#include "support/support.h"

#define MODEL TEST_CASES "/torch_versions/torch_2.13/model.pt2"
#define CORPUS TEST_CASES "/../fuzz/corpus/"
#define BLOCK CORPUS "onnx/block.onnx" /* a transformer's feed-forward block, on [1, n, 16] */
#define STORED TEST_CASES "/../releases/format_2/"
#define STRINGS(...) {(const char *const[]){__VA_ARGS__}, HX_COUNT(((const char *const[]){__VA_ARGS__}))}

enum { MOST_ALLOCATIONS = 1 << 20, MOST_FRAMES = 64, PIXELS = 3 * 6 * 9, BLOCK_NUMBERS = 4 * 16 };

static struct {
    bool is_counting, fails_all;
    size_t made, alive, failing; /* the last counts from 1; with 0, those that are to fail are chosen */
    bool is_chosen[MOST_ALLOCATIONS];
    hx_table calls;
} heap;

static char program_path[] = "exhaustion-XXXXXX";
static char **given_models;
static hx_error error;

/* ASan calls the allocator before it can check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

/* Whether the stack holds a call that no earlier allocation lay beneath. */
static bool is_beneath_new_call(void) {
    void *frames[MOST_FRAMES];
    size_t known = heap.calls.count;
    for (int i = backtrace(frames, MOST_FRAMES); i-- > 0;)
        assert_true(hx_table_put(&heap.calls, (uintptr_t)frames[i], &heap));
    return heap.calls.count > known;
}

UNCHECKED static bool may_allocate(void) {
    if (!heap.is_counting) return true;
    if (++heap.made < MOST_ALLOCATIONS && !heap.failing) {
        heap.is_counting = false;
        heap.is_chosen[heap.made] = heap.fails_all || is_beneath_new_call();
        heap.is_counting = true;
    }
    if (heap.made == heap.failing) errno = ENOMEM;
    return heap.made != heap.failing;
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-*)
void *__interceptor_malloc(size_t bytes);
void *__interceptor_calloc(size_t count, size_t size);
void *__interceptor_realloc(void *memory, size_t bytes);
char *__interceptor_strdup(const char *text);

HX_API UNCHECKED void *malloc(size_t bytes) { return may_allocate() ? __interceptor_malloc(bytes) : NULL; }
HX_API UNCHECKED void *calloc(size_t count, size_t size) {
    return may_allocate() ? __interceptor_calloc(count, size) : NULL;
}
HX_API UNCHECKED void *realloc(void *memory, size_t bytes) {
    return may_allocate() ? __interceptor_realloc(memory, bytes) : NULL;
}
HX_API UNCHECKED char *strdup(const char *text) { return may_allocate() ? __interceptor_strdup(text) : NULL; }
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-*)
#endif

static void *allocate(void *user, size_t bytes, size_t alignment) {
    (void)user;
    void *memory;
    if (!may_allocate() || posix_memalign(&memory, alignment, bytes) != 0) return NULL;
    heap.alive++;
    return memory;
}

static void release(void *user, void *memory) {
    (void)user;
    heap.alive--;
    free(memory);
}

static const hx_host HOST = {sizeof HOST, NULL, allocate, release};

/* Does some work, and sums up its results in a hash. */
typedef hx_status work_fn(const void *argument, uint64_t *out_hash);

static hx_status attempt(work_fn *work, const void *argument, size_t failing, uint64_t *out_hash) {
    heap.made = 0;
    heap.failing = failing;
    heap.is_counting = true;
    hx_status status = work(argument, out_hash);
    heap.is_counting = false;
    if (heap.alive) fail_msg("failing allocation %zu leaks", failing);
    return status;
}

static void exhaust(work_fn *work, const void *argument) {
    uint64_t expected = 0;
    if (attempt(work, argument, 0, &expected) != HX_OK) fail_msg("%s", error.message);
    size_t total = heap.made, tried = 0;
    assert_in_range(total, 1, MOST_ALLOCATIONS - 1);
    for (size_t failing = 1; failing <= total; failing++) {
        if (!heap.is_chosen[failing]) continue;
        uint64_t actual = 0;
        hx_status status = attempt(work, argument, failing, &actual);
        if (status == HX_OK ? actual != expected : status != HX_NO_MEMORY || error.code != status)
            fail_msg("failing allocation %zu gives: %s", failing, status ? error.message : "another result");
        tried++;
    }
    print_message("failed %zu of %zu allocations\n", tried, total);
}

static hx_status hash_report(hx_status status, hx_report *const *report, uint64_t *out_hash) {
    if (status == HX_OK) *out_hash = hx_hash_text(hx_report_json(*report)) + hx_report_missed_threshold(*report);
    hx_report_destroy(*report);
    return status;
}

static hx_status read_waves(void *count, size_t index, void *const *inputs, hx_sample_info *info, hx_error *unused) {
    (void)info, (void)unused;
    for (size_t i = 0; i < *(size_t *)count; i++) ((float *)inputs[0])[i] = sinf((float)(i * (index + 1)));
    return HX_OK;
}

static const hx_samples SAMPLES = {sizeof SAMPLES, &(size_t){PIXELS}, 2, read_waves};
static const hx_samples BLOCK_SAMPLES = {sizeof SAMPLES, &(size_t){BLOCK_NUMBERS}, 2, read_waves};

typedef struct compile_job {
    const char *path;
    hx_compile_options options;
    const hx_samples *calibration;
} compile_job;

static hx_status compile(const void *argument, uint64_t *out_hash) {
    const compile_job *job = argument;
    hx_compile_options options = job->options;
    const hx_model model = {sizeof model, job->path, .calibration = job->calibration};
    options.size = sizeof options;
    options.host = &HOST;
    options.models = (const hx_model *const[]){&model};
    options.model_count = options.threads = 1;
    options.output_path = program_path;
    hx_report *report;
    unlink(program_path); /* replacing a file waits for the disk */
    return hash_report(hx_compile(&options, &report, &error), &report, out_hash);
}

static hx_status inspect(const void *path, uint64_t *out_hash) {
    hx_inspect_options options = {sizeof options, &HOST, .graph_text = true};
    hx_report *report;
    return hash_report(hx_inspect(path, &options, &report, &error), &report, out_hash);
}

static hx_status compare(const void *unused, uint64_t *out_hash) {
    (void)unused;
    hx_compare_options options = {sizeof options,
                                  &HOST,
                                  MODEL,
                                  program_path,
                                  .threads = 1,
                                  .inputs = &SAMPLES,
                                  .csv_path = "/dev/null",
                                  .html_path = "/dev/null",
                                  .min_sqnr = STRINGS("50")};
    hx_report *report;
    return hash_report(hx_compare(&options, &report, &error), &report, out_hash);
}

/* Compiles a classifier of two classes as Python does, from a config in JSON. */
static hx_status compile_by_config(const void *config_text, uint64_t *out_hash) {
    char paths[64];
    snprintf(paths, sizeof paths, "{\"output\": \"%s\", \"threads\": 1}", program_path);
    hx_config *config;
    HX_TRY(hx_config_create(&HOST, "compile", (hx_strings)STRINGS(CORPUS "onnx/classifier.onnx"),
                            (hx_strings)STRINGS(paths, config_text), &config, &error));
    hx_report *report;
    unlink(program_path);
    hx_status status = hx_config_compile(config, &(hx_custom_ops){sizeof(hx_custom_ops)}, &report, &error);
    hx_config_destroy(config);
    return hash_report(status, &report, out_hash);
}

static hx_status read_tensors(const void *path, uint64_t *unused) {
    (void)unused;
    return hx_check_tensor_file(&HOST, path, &error);
}

static hx_status extract(const void *soc, uint64_t *out_hash) {
    unlink(program_path);
    HX_TRY(hx_extract(&HOST, STORED "several_chips/program.hxp", soc, program_path, &error));
    return inspect(program_path, out_hash);
}

static hx_status take_step(hx_session *session, uint64_t *out_hash) {
    static const float pixels[PIXELS] = {1, 2, 3}, target[5] = {1};
    const hx_input batch[] = {{pixels, sizeof pixels}, {target, sizeof target}};
    hx_trainer *trainer;
    HX_TRY(hx_trainer_create(session, NULL, &trainer, &error));
    double norm = 0;
    hx_status status = hx_trainer_backward(trainer, batch, HX_COUNT(batch), 0, NULL, &error);
    if (status == HX_OK) status = hx_trainer_step(trainer, &norm, &error);
    hx_trainer_destroy(trainer);
    *out_hash = hx_hash(&norm, sizeof norm, 0);
    return status;
}

static hx_status write_text(hx_session *session, uint64_t *out_hash) {
    static const hx_generate_options options = {sizeof options, .max_tokens = 3,         .temperature = 1,
                                                .top_p = 0.9,   .repetition_penalty = 2, .seed = 1};
    hx_generator *generator;
    HX_TRY(hx_generator_create(session, &generator, &error));
    const hx_generation *result;
    hx_status status = hx_generate(generator, "A light", strlen("A light"), &options, &result, &error);
    if (status == HX_OK) *out_hash = hx_hash_text(result->text);
    if (status == HX_OK)
        status = hx_generate_chat(generator, &(hx_chat_message){HX_CHAT_USER, "Hi", 2}, 1, &options, &result, &error);
    if (status == HX_OK) *out_hash += hx_hash_text(result->text);
    hx_generator_destroy(generator);
    return status;
}

typedef struct load_job {
    const char *path;
    hx_status (*use)(hx_session *session, uint64_t *out_hash); /* may be NULL */
} load_job;

static hx_status load(const void *argument, uint64_t *out_hash) {
    const load_job *job = argument;
    hx_program *program;
    hx_session *session;
    HX_TRY(hx_program_load_file(job->path, &(hx_load_options){sizeof(hx_load_options), &HOST}, &program, &error));
    hx_status status =
        hx_session_create(program, &(hx_session_options){sizeof(hx_session_options), 1}, &session, &error);
    if (status == HX_OK && job->use) status = job->use(session, out_hash);
    hx_session_destroy(session);
    hx_program_destroy(program);
    return status;
}

/* Loading is quick, and is what apps do, so every allocation fails. */
static void exhaust_load(load_job job) {
    bool failed_all = heap.fails_all;
    heap.fails_all = true;
    exhaust(load, &job);
    heap.fails_all = failed_all;
}

/* Leaves the program behind. */
static void exhaust_compile(compile_job job) {
    exhaust(compile, &job);
    assert_int_equal(compile(&job, &(uint64_t){0}), HX_OK);
}

static void compiling_and_inspecting(void **state) {
    (void)state;
    exhaust(inspect, MODEL);
    exhaust(inspect, TEST_CASES "/torch_versions/torch_2.5/model.pt2");
    exhaust_compile((compile_job){MODEL, {.min_sqnr = STRINGS("900")}});
    exhaust(inspect, program_path);
}

static void quantizing_and_comparing(void **state) {
    (void)state;
    exhaust_compile((compile_job){MODEL, {.precision = HX_PRECISION_W8A8}, &SAMPLES});
    exhaust(compare, NULL);
    exhaust_compile((compile_job){MODEL, {.precision = HX_PRECISION_W4A16}, &SAMPLES});
    exhaust_compile((compile_job){MODEL, {.precision = HX_PRECISION_AUTO, .min_sqnr = STRINGS("40")}, &SAMPLES});
}

static void training(void **state) {
    (void)state;
    exhaust_compile((compile_job){MODEL, {.trainable = STRINGS("*"), .loss = HX_LOSS_MSE}});
    exhaust_load((load_job){program_path, take_step});
    exhaust_compile((compile_job){MODEL, {.precision = HX_PRECISION_W4A16, .qat_steps = 1}, &SAMPLES});
}

static void transformers_and_their_ports(void **state) {
    (void)state;
    const hx_strings shapes = STRINGS("n=4");
    exhaust_compile((compile_job){
        BLOCK, {.shapes = shapes, .pads = STRINGS("x=0"), .encodings_path = CORPUS "encodings/block.json"}});
    exhaust_compile((compile_job){BLOCK,
                                  {.shapes = shapes,
                                   .precision = HX_PRECISION_W8A8,
                                   .pins = STRINGS("*Gelu*=w16a16"),
                                   .ports = STRINGS("quantized")},
                                  &BLOCK_SAMPLES});
}

static void reading_data(void **state) {
    (void)state;
    exhaust(read_tensors, CORPUS "data/compressed.npz");
    exhaust(read_tensors, CORPUS "data/fortran_big_endian.npy");
    /* WebP is left out: libwebp reports some of its own failed allocations as damage. */
    // clang-format off
    exhaust(compile_by_config,
            "{\"precision\": \"w8a8\", \"mean\": 0.5, \"qat-steps\": 1, \"loss\": \"cross-entropy\","
            " \"calib\": [\"" CORPUS "image/rgb.jpg\", \"" CORPUS "image/rgb.bmp\"],"
            " \"qat-data\": \"" STORED "classifier/photos\","
            " \"input\": \"" TEST_CASES "/torch_versions/torch_2.13/inputs.safetensors\"}");
    // clang-format on
}

static void generating_text(void **state) {
    (void)state;
    exhaust(load, &(load_job){STORED "generators/cpu.hxp", write_text});
}

static void programs_for_several_chips(void **state) {
    (void)state;
    exhaust(inspect, STORED "several_chips/program.hxp");
    exhaust(extract, "QCS6490");
}

static void other_kinds_of_model(void **state) {
    (void)state;
    glob_t corpus;
    assert_int_equal(glob(CORPUS "*/model_*", 0, NULL, &corpus), 0);
    for (char **path = *given_models ? given_models : corpus.gl_pathv; *path; path++) {
        print_message("%s\n", *path);
        exhaust_compile((compile_job){*path});
        exhaust_load((load_job){program_path});
    }
    globfree(&corpus);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compiling_and_inspecting),
        cmocka_unit_test(quantizing_and_comparing),
        cmocka_unit_test(training),
        cmocka_unit_test(transformers_and_their_ports),
        cmocka_unit_test(reading_data),
        cmocka_unit_test(generating_text),
        cmocka_unit_test(programs_for_several_chips),
        cmocka_unit_test(other_kinds_of_model),
    };
#ifdef __SANITIZE_ADDRESS__
    /* This loads a library for good, which the allocator above makes look like a leak. */
    __lsan_disable();
    backtrace(&(void *){NULL}, 1);
    __lsan_enable();
#endif
    hx_arena arena = {0};
    heap.calls.arena = &arena;
    heap.fails_all = argc > 1 && strcmp(argv[1], "--all") == 0;
    given_models = argv + 1 + heap.fails_all;
    if (*given_models) cmocka_set_test_filter("other_kinds_of_model");
    close(mkstemp(program_path));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(program_path);
    hx_arena_free(&arena);
    return failures;
}
