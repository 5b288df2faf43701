/* Fails one allocation at a time, hx_host's and the C heap's, which json-c uses. Each call must then say that memory
 * ran out, or give what it gives otherwise, and leak nothing.
 *
 * Under ASan every small object is an allocation, so by default only the first beneath each call in the code fails.
 * With --all, each does. The NPU's stages are slow, so there only a sample of those fails, and a
 * larger one with --all. Models named on the command line take the corpus's place. */
#include <errno.h>
#include <execinfo.h>
#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "generate/settings.h"
#include "guard/guard.h"
#include "hexcast/config.h"
#include "hexcast/files.h"
#include "hxp/program_file.h"
#include "npu/legalize/legalize.h"
#include "npu/lower/lowering.h"
#include "npu/optimize/optimize.h"
#include "npu/partition/host_ops.h"
#include "npu/prepare/request.h"
#include "qnn/search.h"
#include "runtime/program.h"
#include "support/op_cases.h"
#include "support/outputs.h"

#define MODEL TEST_CASES "/torch_versions/torch_2.13/model.pt2"
#define CORPUS TEST_CASES "/../fuzz/corpus/"
#define BLOCK CORPUS "onnx/block.onnx" /* a transformer's feed-forward block, on [1, n, 16] */
#define STORED TEST_CASES "/../releases/format_2/"
#define STRINGS(...) {(const char *const[]){__VA_ARGS__}, HX_COUNT(((const char *const[]){__VA_ARGS__}))}

enum { MOST_ALLOCATIONS = 1 << 20, MOST_FRAMES = 64, PIXELS = 3 * 6 * 9, BLOCK_NUMBERS = 4 * 16 };
enum { WINDOW_SAMPLES = 16000 };
enum { SAMPLE_GROWTH = 25 }; /* with --all */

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

/* Fails at most `most` of the chosen allocations, evenly spread. */
static void exhaust_some(work_fn *work, const void *argument, size_t most) {
    uint64_t expected = 0;
    if (attempt(work, argument, 0, &expected) != HX_OK) fail_msg("%s", error.message);
    size_t total = heap.made, tried = 0, chosen = 0, passed = 0;
    assert_in_range(total, 1, MOST_ALLOCATIONS - 1);
    for (size_t i = 1; i <= total; i++) chosen += heap.is_chosen[i];
    size_t stride = chosen / most + 1;
    for (size_t failing = 1; failing <= total; failing++) {
        if (!heap.is_chosen[failing] || passed++ % stride != stride / 2) continue;
        uint64_t actual = 0;
        hx_status status = attempt(work, argument, failing, &actual);
        if (status == HX_OK ? actual != expected : status != HX_NO_MEMORY || error.code != status)
            fail_msg("failing allocation %zu gives: %s", failing, status ? error.message : "another result");
        tried++;
    }
    print_message("failed %zu of %zu allocations\n", tried, total);
}

static void exhaust(work_fn *work, const void *argument) { exhaust_some(work, argument, SIZE_MAX); }

/* The sample is always taken from the first allocations beneath each call, so that rare calls have their share. */
static void exhaust_sample(work_fn *work, const void *argument, size_t size) {
    bool failed_all = heap.fails_all;
    heap.fails_all = false;
    exhaust_some(work, argument, failed_all ? size * SAMPLE_GROWTH : size);
    heap.fails_all = failed_all;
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

/* The report has the times of this one compile, so the program's file is hashed instead. */
static hx_status compile_for_npu(const void *argument, uint64_t *out_hash) {
    compile_job job = *(const compile_job *)argument;
    job.options.soc = "SM8650";
    job.options.no_cache = true;
    HX_TRY(compile(&job, out_hash));
    hx_blob *file;
    HX_TRY(hx_blob_map_file(&HOST, program_path, &file, &error));
    *out_hash = hx_hash(file->data, file->size, 0);
    hx_blob_release(file);
    return HX_OK;
}

/* A run that QNN cannot express adds nothing to the hash. */
static hx_status hash_lowered(hx_ir *ir, hx_node_run run, const hx_htp_traits *htp, uint64_t *hash) {
    hx_body body;
    hx_netlist net;
    hx_request_body request = {.arena.host = &HOST, .error = &error};
    hx_net_init(&net, &HOST, &error);
    hx_status status = hx_body_extract(ir, run, NULL, &body, &error);
    if (status == HX_OK) status = hx_qnn_lower(body.graph, htp, &net);
    for (size_t i = 0; status == HX_OK && i < net.ops.count; i++) net.ops.items[i].label = "op";
    if (status == HX_OK) hx_request_add_graph(&request, "body", &net);
    if (status == HX_OK) status = request.status;
    if (status == HX_OK) *hash = hx_request_hash(&request, *hash);
    hx_arena_free(&request.arena);
    hx_net_free(&net);
    hx_body_free(&body);
    return status == HX_UNSUPPORTED ? HX_OK : status;
}

/* Puts every node on the NPU, and hashes what Qualcomm's compiler would be sent. */
static hx_status partition(hx_method *method, const hx_htp_traits *htp, uint64_t *hash) {
    HX_TRY(hx_add_host_ops(&method->graph, &error));
    hx_placement p;
    hx_status status = hx_placement_init(&p, method->name, method->graph, &error);
    method->graph = NULL;
    if (status == HX_OK) hx_place_host_ops(&p, htp->has_fp16);
    if (status == HX_OK) status = hx_placement_group(&p, &error);
    for (size_t i = 0; status == HX_OK && i < p.partitions.count; i++)
        status = hash_lowered(p.graph->ir, p.partitions.items[i].run, htp, hash);
    if (status == HX_OK) status = hx_placement_assemble(&p, &method->graph, &error);
    hx_placement_free(&p);
    return status;
}

/* The stages of a compile for the NPU that need none of Qualcomm's libraries, with each choice at its last value. */
static hx_status run_npu_stages(hx_method *method, const hx_sample_set *samples, uint64_t *hash) {
    hx_choices choices = {0};
    for (hx_choice choice = 0; choice < HX_CHOICE_COUNT; choice++)
        for (int value = 0; hx_choice_info_of(choice)->values[value]; value++)
            hx_select(&choices.selected, choice, value);
    HX_TRY(hx_optimize(&method->graph, &(hx_optimize_options){&choices, HX_PRECISION_FP16}, &error));
    HX_TRY(hx_legalize(&method->graph, &(hx_legalize_options){samples, 1, true, .choices = &choices}, NULL, &error));
    HX_TRY(partition(method, &(hx_htp_traits){75, true, &choices}, hash));
    HX_TRY(hx_find_guards(method, &(hx_guard_options){samples, .threads = 1}, &error));
    for (size_t i = 0; method->guards && i < hx_guarded_count(method->graph); i++) {
        const hx_guard *guard = &method->guards[i];
        *hash = hx_hash((double[]){guard->lowest, guard->highest, guard->least_peak}, 3 * sizeof(double), *hash);
    }
    return HX_OK;
}

static hx_status lower_family(const void *family, uint64_t *out_hash) {
    heap.is_counting = false;
    test_context t;
    test_begin(&t, 1);
    t.ir.arena.host = &HOST;
    hx_method method = {"forward", test_build_family(&t, family)};
    hx_sample_set samples = test_one_sample(&t, method.graph, test_random_inputs(&t, method.graph));
    heap.is_counting = true;
    hx_status status = run_npu_stages(&method, &samples, out_hash);
    hx_graph_destroy(method.graph);
    test_end(&t);
    return status;
}

/* Takes the graphs of a program for the CPU. */
static hx_status lower_program(const void *path, uint64_t *out_hash) {
    hx_program *program;
    heap.is_counting = false;
    hx_status status = hx_program_load_file(path, &(hx_load_options){sizeof(hx_load_options), &HOST}, &program, &error);
    heap.is_counting = true;
    HX_TRY(status);
    program->module.ir.fold = hx_reference_fold;
    for (size_t m = 0; status == HX_OK && m < program->module.methods.count; m++) {
        hx_method method = {"forward"};
        status = hx_rewrite(program->module.methods.items[m].graph, &(hx_rewriter){0}, &method.graph, &error);
        if (status == HX_OK) status = run_npu_stages(&method, &(hx_sample_set){0}, out_hash);
        hx_graph_destroy(method.graph);
    }
    hx_program_destroy(program);
    return status;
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
    hx_strings model = STRINGS(CORPUS "onnx/classifier.onnx"), layers = STRINGS(paths, config_text);
    hx_config *config;
    HX_TRY(hx_config_create(&HOST, "compile", model, layers, &config, &error));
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

static hx_status read_tone(void *left, float *samples, size_t capacity, size_t *out_count, hx_error *unused) {
    (void)unused;
    *out_count = HX_MIN(capacity, *(size_t *)left);
    *(size_t *)left -= *out_count;
    for (size_t i = 0; i < *out_count; i++) samples[i] = sinf((float)i);
    return HX_OK;
}

static hx_status transcribe(hx_session *session, uint64_t *out_hash) {
    static const hx_generate_options options = {sizeof options, .temperature = -1};
    hx_generator *generator;
    HX_TRY(hx_generator_create(session, &generator, &error));
    const hx_generation *result;
    hx_status status =
        hx_transcribe(generator, read_tone, &(size_t){WINDOW_SAMPLES * 3 / 2}, &options, &result, &error);
    if (status == HX_OK) *out_hash = hx_hash_text(result->text);
    hx_generator_destroy(generator);
    return status;
}

/* Runs the first method on waves. */
static hx_status run_once(hx_session *session, uint64_t *out_hash) {
    const hx_graph *graph = session->program->module.methods.items[0].graph;
    hx_arena arena = {.host = &HOST};
    void **buffers = hx_buffers_for(&arena, graph->inputs, graph->input_count);
    hx_input *inputs = HX_NEW(&arena, hx_input, graph->input_count);
    hx_output *outputs = outputs_for(&arena, graph);
    hx_status status = buffers && inputs && outputs ? HX_OK : hx_fail_memory(&error);
    for (size_t i = 0; status == HX_OK && i < graph->input_count; i++) {
        inputs[i] = (hx_input){buffers[i], hx_bytes(graph->inputs[i])};
        if (graph->inputs[i]->type.dtype == HX_F32)
            read_waves(&(size_t){(size_t)hx_count(graph->inputs[i])}, 0, &buffers[i], NULL, NULL);
    }
    if (status == HX_OK)
        status = hx_session_run(session, 0, inputs, graph->input_count, outputs, graph->output_count, &error);
    for (size_t i = 0; status == HX_OK && i < graph->output_count; i++)
        *out_hash = hx_hash(outputs[i].data, outputs[i].bytes, *out_hash);
    hx_arena_free(&arena);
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

/* Makes a speech model of the stored language model, by giving it an encoder and other settings. */
GRAPH_TEST(transcribing) {
    static const char settings[] = "{\"context\": 72, \"sample_rate\": 16000, \"start_token_id\": 1, \"languages\": "
                                   "{\"en\": 2, \"de\": 3}, \"transcribe_token_id\": 4, \"no_timestamps_token_id\": 5}";
    hx_program *program;
    EXPECT_OK(t, hx_program_load_file(STORED "generators/cpu.hxp", NULL, &program, &t->error));
    hx_module *module = &program->module;
    hx_attachment *generation = (hx_attachment *)hx_module_attachment(module, HX_GENERATION_ATTACHMENT);
    *generation = (hx_attachment){generation->name, settings, strlen(settings), generation->blob};
    hx_value *samples = hx_add_input(b, "samples", (hx_type){HX_F32, HX_SHAPE(1, WINDOW_SAMPLES)});
    hx_method encode = {"encode", test_finish(t, hx_add(b, samples, samples)), &(hx_port){"output_0"}, "", ""};
    assert_true(HX_PUSH(&module->ir.arena, &module->methods, encode));
    hx_output_file file;
    EXPECT_OK(t, hx_output_open(&file, program_path, &t->error));
    EXPECT_OK(t, hx_module_write(module, &file, &t->error));
    EXPECT_OK(t, hx_output_commit(&file, &t->error));
    module->methods.count--;
    hx_graph_destroy(encode.graph);
    hx_program_destroy(program);
    exhaust(load, &(load_job){program_path, transcribe});
}

static void npu_stages_without_qnn(void **state) {
    (void)state;
    for (size_t i = 0; test_op_family_at(i); i++) exhaust_sample(lower_family, test_op_family_at(i), 20);
    exhaust_sample(lower_program, STORED "generators/cpu.hxp", 40);
    exhaust_sample(lower_program, STORED "quantized/program.hxp", 40);
}

static void compiling_for_the_npu(void **state) {
    (void)state;
    exhaust_sample(compile_for_npu, &(compile_job){MODEL}, 2);
    exhaust_sample(compile_for_npu, &(compile_job){MODEL, {.precision = HX_PRECISION_W8A16}, &SAMPLES}, 2);
    exhaust_sample(compile_for_npu, &(compile_job){CORPUS "pt2/model_decode.pt2", {.attention_lengths = 2}}, 2);
    hx_compile_options sharing = {.shapes = STRINGS("few:n=2", "many:n=4"), .weight_sharing = HX_SHARING_ALWAYS};
    exhaust_sample(compile_for_npu, &(compile_job){BLOCK, sharing}, 2);
}

/* The search skips a candidate that runs out of memory, so any program is a right result. */
static hx_status tune(const void *unused, uint64_t *unchanged) {
    (void)unused, (void)unchanged;
    return compile_for_npu(&(compile_job){BLOCK, {.shapes = STRINGS("n=4"), .tune_s = 1000}}, &(uint64_t){0});
}

static void tuning(void **state) {
    (void)state;
    exhaust_sample(tune, NULL, 2);
}

/* The stand-in for Qualcomm's library miscomputes the softmax, so the check has to find that node and replace it. */
static void repairing_a_program(void **state) {
    (void)state;
    hx_qnn_location real;
    assert_int_equal(hx_qnn_find_libraries(NULL, &real, &error), HX_OK);
    setenv("WRAPPED_QNN", real.folder, 1);
    setenv("WRAPPER_LOG", "/dev/null", 1);
    setenv("WRAPPER_MISCOMPUTE", "*:Softmax", 1);
    compile_job job = {MODEL, {.qnn_dir = QNN_WRAPPER, .no_estimate = true}};
    exhaust_sample(compile_for_npu, &job, 2);
    hx_report *report;
    assert_int_equal(compile_for_npu(&job, &(uint64_t){0}), HX_OK);
    assert_int_equal(hx_inspect(program_path, &(hx_inspect_options){sizeof(hx_inspect_options)}, &report, &error),
                     HX_OK);
    assert_non_null(strstr(hx_report_json(report), "the emulator computes it wrongly"));
    hx_report_destroy(report);
}

static void running_on_the_npu(void **state) {
    (void)state;
    exhaust_sample(load, &(load_job){STORED "npu/program.hxp", run_once}, 4);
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
        exhaust_sample(lower_program, program_path, 10);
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
        cmocka_unit_test(transcribing),
        cmocka_unit_test(npu_stages_without_qnn),
        cmocka_unit_test(compiling_for_the_npu),
        cmocka_unit_test(tuning),
        cmocka_unit_test(repairing_a_program),
        cmocka_unit_test(running_on_the_npu),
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
