/* Kernels that an application links in, and passes through the API. One takes the place of a model's softmax. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "hexcast/compare.h"
#include "hxp/layout.h"
#include "support/allocator.h"
#include "support/support.h"

#define MODEL TEST_CASES "/torch_versions/torch_2.13/model.pt2"
enum { PIXELS = 3 * 6 * 9, CLASSES = 5, KEPT = 3 };

typedef struct fixture {
    char program[32];
    hx_error error;
    int calls;
    hx_status outcome; /* of each call */
    hx_op_kernel kernel;
    hx_plugin plugin;
    const hx_plugin *plugins[1];
    hx_custom_ops ops;
} fixture;

/* It checks the call, which in one test comes from a corrupted file. */
static hx_status softmax(void *user, const hx_op_call *call, hx_error *error) {
    fixture *f = user;
    (void)error;
    f->calls++;
    if (call->input_count != 1 || call->output_count != 1 || !hx_op_call_arg(call, "dim") ||
        call->input_info[0]->bytes != sizeof(float[CLASSES]) || call->output_info[0]->bytes != sizeof(float[CLASSES]))
        return HX_BAD_INPUT;
    const float *x = call->inputs[0];
    float total = 0, *y = call->outputs[0];
    for (int i = 0; i < CLASSES; i++) total += expf(x[i]);
    for (int i = 0; i < CLASSES; i++) y[i] = expf(x[i]) / total;
    return f->outcome;
}

static int set_up(void **state) {
    fixture *f = *state = malloc(sizeof *f);
    if (!f) return -1;
    *f = (fixture){"plugins-XXXXXX",
                   .kernel = {"aten::softmax", softmax, f},
                   {HX_PLUGIN_VERSION, &f->kernel, 1},
                   {&f->plugin},
                   {sizeof f->ops, f->plugins, 1}};
    return close(mkstemp(f->program));
}

static int tear_down(void **state) {
    int status = unlink(((fixture *)*state)->program);
    free(*state);
    return status;
}

static hx_status compile(fixture *f, const hx_custom_ops *ops) {
    const hx_model model = {sizeof model, MODEL}, *models[] = {&model};
    hx_compile_options options = {sizeof options, NULL, models, 1, .output_path = f->program, .threads = 1};
    options.custom_ops = ops;
    return hx_compile(&options, NULL, &f->error);
}

/* `allocator` may be NULL. */
static hx_status run(fixture *f, hx_program *program, const test_allocator *allocator, float *scores) {
    float pixels[PIXELS];
    for (int i = 0; i < PIXELS; i++) pixels[i] = sinf((float)i);
    hx_session *session;
    HX_TRY(hx_session_create(program, &(hx_session_options){sizeof(hx_session_options), 1}, &session, &f->error));
    size_t made = allocator ? allocator->made : 0;
    hx_output outputs[] = {{scores, sizeof(float[CLASSES])}, {NULL, sizeof(float[KEPT])}};
    hx_status status = hx_session_run(session, 0, &(hx_input){pixels, sizeof pixels}, 1, outputs, 2, &f->error);
    if (allocator) assert_int_equal(allocator->made, made);
    hx_session_destroy(session);
    return status;
}

static hx_status load_and_run(fixture *f, test_allocator *allocator, const hx_custom_ops *ops, float *scores) {
    size_t failing = allocator->failing;
    hx_host host = test_counting_host(allocator);
    allocator->failing = failing;
    hx_program *program;
    hx_load_options options = {sizeof options, &host, .custom_ops = ops};
    HX_TRY(hx_program_load_file(f->program, &options, &program, &f->error));
    hx_status status = run(f, program, allocator, scores);
    hx_program_destroy(program);
    return status;
}

static void a_linked_kernel_serves_every_call_and_running_allocates_nothing(void **state) {
    fixture *f = *state;
    float expected[CLASSES] = {0}, actual[CLASSES] = {0};
    EXPECT_OK(f, compile(f, NULL));
    EXPECT_OK(f, load_and_run(f, &(test_allocator){0}, NULL, expected));
    EXPECT_OK(f, compile(f, &f->ops));
    f->calls = 0;
    EXPECT_OK(f, load_and_run(f, &(test_allocator){0}, &f->ops, actual));
    assert_int_equal(f->calls, 1);
    assert_true(test_sqnr_db(&(hx_type){HX_F32, HX_SHAPE(CLASSES)}, expected, actual) > 100);

    hx_report *report;
    hx_inspect_options inspection = {sizeof inspection, .graph_text = true, .custom_ops = &f->ops};
    EXPECT_OK(f, hx_inspect(MODEL, &inspection, &report, &f->error));
    assert_non_null(strstr(hx_report_json(report), "op=aten::softmax.int"));
    hx_report_destroy(report);
    hx_compare_options comparison = {sizeof comparison, NULL, MODEL, f->program, .threads = 1, .custom_ops = &f->ops};
    EXPECT_OK(f, hx_compare(&comparison, &report, &f->error));
    assert_non_null(strstr(hx_report_json(report), "\"first_bad\":null"));
    hx_report_destroy(report);
}

static void a_kernel_that_is_missing_malformed_or_failing_is_reported(void **state) {
    fixture *f = *state;
    EXPECT_OK(f, compile(f, &f->ops));
    assert_int_equal(load_and_run(f, &(test_allocator){0}, NULL, NULL), HX_UNSUPPORTED);
    assert_non_null(strstr(f->error.message, "aten::softmax.int needs its kernel"));
    f->outcome = (hx_status)-1; /* NOLINT(clang-analyzer-optin.core.EnumCastOutOfRange): as C code is wont to return */
    assert_int_equal(load_and_run(f, &(test_allocator){0}, &f->ops, NULL), HX_BAD_INPUT);
    assert_string_equal(f->error.message,
                        "softmax (net.py:15: return scores.masked_fill(scores > 9, float(\"-inf\"))"
                        ".softmax(-1), features[:, 1:]): the kernel of aten::softmax.int failed: it gave no reason");
    f->kernel.op = "aten::softmax.default";
    assert_int_equal(load_and_run(f, &(test_allocator){0}, &f->ops, NULL), HX_UNSUPPORTED);
    f->kernel.run = NULL;
    assert_int_equal(load_and_run(f, &(test_allocator){0}, &f->ops, NULL), HX_BAD_ARGUMENT);
}

static void any_allocation_may_fail_while_loading(void **state) {
    fixture *f = *state;
    EXPECT_OK(f, compile(f, &f->ops));
    hx_status status = HX_NO_MEMORY;
    for (size_t failing = 1; status != HX_OK; failing++) {
        test_allocator allocator = {failing};
        status = load_and_run(f, &allocator, &f->ops, NULL);
        assert_int_equal(status, allocator.made < failing ? HX_OK : HX_NO_MEMORY);
        assert_int_equal(allocator.alive, 0);
    }
}

/* The checksum is made good again, so that the reader itself is tried. */
static void a_corrupted_node_does_no_harm(void **state) {
    fixture *f = *state;
    EXPECT_OK(f, compile(f, &f->ops));
    hx_blob *file;
    EXPECT_OK(f, hx_blob_map_file(NULL, f->program, &file, &f->error));
    hx_blob *copy = hx_blob_create(NULL, file->size);
    hx_file_header *header = copy->data;
    hx_load_options options = {sizeof options, .custom_ops = &f->ops};
    size_t refused = 0, end = sizeof *header + ((const hx_file_header *)file->data)->structure_size;
    for (size_t at = sizeof *header; at < end; at++) {
        memcpy(copy->data, file->data, file->size);
        ((unsigned char *)copy->data)[at] ^= (unsigned char)(1 << at % 3);
        header->checksum = hx_structure_checksum(header, header + 1);
        hx_program *program;
        refused += hx_program_load_memory(copy->data, copy->size, &options, &program, NULL) != HX_OK;
        if (program) (void)run(f, program, NULL, NULL);
        hx_program_destroy(program);
    }
    assert_true(refused > 0);
    hx_blob_release(copy);
    hx_blob_release(file);
}

#define WITH_FIXTURE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_FIXTURE(a_linked_kernel_serves_every_call_and_running_allocates_nothing),
        WITH_FIXTURE(a_kernel_that_is_missing_malformed_or_failing_is_reported),
        WITH_FIXTURE(any_allocation_may_fail_while_loading),
        WITH_FIXTURE(a_corrupted_node_does_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
