/* The compiler's, the debugger's and the trainer's C functions, as an application calls them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hexcast/compare.h"
#include "hexcast/train.h"
#include "support/support.h"

#define MODEL TEST_CASES "/torch_versions/torch_2.13/model.pt2"
enum { PIXELS = 3 * 6 * 9, RESULTS = 5 };

typedef struct fixture {
    char program[32];
    hx_error error;
} fixture;

static int set_up(void **state) {
    fixture *f = *state = calloc(1, sizeof *f);
    if (!f) return -1;
    memcpy(f->program, "api-XXXXXX", sizeof "api-XXXXXX");
    return close(mkstemp(f->program));
}

static int tear_down(void **state) {
    int status = unlink(((fixture *)*state)->program);
    free(*state);
    return status;
}

static hx_status read_pixels(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    (void)user, (void)info, (void)error;
    for (size_t i = 0; i < PIXELS; i++) ((float *)inputs[0])[i] = sinf((float)(i * (index + 1)));
    return HX_OK;
}

static const hx_samples SAMPLES = {sizeof SAMPLES, NULL, 3, read_pixels};

static hx_status compile(fixture *f, hx_compile_options options) {
    const hx_model model = {sizeof model, MODEL, .calibration = &SAMPLES}, *models[] = {&model};
    options.size = sizeof options;
    options.models = models;
    options.model_count = options.threads = 1;
    options.output_path = f->program;
    return hx_compile(&options, NULL, &f->error);
}

static const hx_compile_options TRAINABLE = {.trainable = {(const char *const[]){"*"}, 1}, .loss = HX_LOSS_MSE};

static double count_calls(void *user, const hx_tensor_info *tensor, const float *expected, const float *actual) {
    assert_true(fabsf(expected[0] - actual[0]) < 1);
    return strcmp(tensor->name, "forward/softmax:0") == 0 ? 10 * ++*(int *)user : 0;
}

static hx_status compare(fixture *f, int *calls, hx_report **out_report) {
    hx_compare_options options = {
        sizeof options,      NULL, MODEL, f->program, .threads = 1, .inputs = &SAMPLES, .metric = count_calls,
        .metric_user = calls};
    return hx_compare(&options, out_report, &f->error);
}

static void a_metric_of_ones_own_is_averaged_over_samples_from_memory(void **state) {
    fixture *f = *state;
    int calls = 0;
    hx_report *report;
    EXPECT_OK(f, compile(f, (hx_compile_options){.precision = HX_PRECISION_W8A8}));
    EXPECT_OK(f, compare(f, &calls, &report));
    assert_int_equal(calls, SAMPLES.count);
    assert_non_null(strstr(hx_report_json(report), "\"metric\":20,"));
    hx_report_destroy(report);
}

static double train(fixture *f, hx_trainer *trainer, int steps) {
    float pixels[PIXELS], target[RESULTS] = {0.5f, 0.1f, 0.1f, 0.2f, 0.1f};
    const hx_input batch[] = {{pixels, sizeof pixels}, {target, sizeof target}};
    double loss = NAN;
    read_pixels(NULL, 0, (void *[]){pixels}, NULL, NULL);
    for (int step = 0; step < steps; step++) {
        EXPECT_OK(f, hx_trainer_backward(trainer, batch, 2, 0, &loss, &f->error));
        EXPECT_OK(f, hx_trainer_step(trainer, NULL, &f->error));
    }
    target[0] = NAN;
    assert_int_equal(hx_trainer_backward(trainer, batch, 2, 0, NULL, &f->error), HX_BAD_INPUT);
    assert_int_equal(hx_trainer_backward(trainer, batch, 1, 0, NULL, &f->error), HX_BAD_INPUT);
    assert_int_equal(hx_trainer_step(trainer, NULL, &f->error), HX_BAD_ARGUMENT);
    return loss;
}

static void an_app_trains_and_swaps_weights_without_files(void **state) {
    fixture *f = *state;
    hx_program *program;
    hx_session *sessions[2];
    hx_trainer *trainers[2];
    EXPECT_OK(f, compile(f, TRAINABLE));
    EXPECT_OK(f, hx_program_load_file(f->program, NULL, &program, &f->error));
    for (int i = 0; i < 2; i++) {
        hx_train_options options = {sizeof options, .learning_rate = 0.02};
        EXPECT_OK(f, hx_session_create(program, NULL, &sessions[i], &f->error));
        EXPECT_OK(f, hx_trainer_create(sessions[i], &options, &trainers[i], &f->error));
    }
    assert_string_equal(hx_trainer_input(trainers[0], 1)->name, "target");
    double first = train(f, trainers[0], 1);
    assert_true(train(f, trainers[0], 100) < first / 10);

    const hx_tensor_info *tensor;
    for (size_t i = 0; (tensor = hx_program_variable(program, i)); i++) {
        float values[256];
        assert_true(tensor->bytes <= sizeof values);
        EXPECT_OK(f, hx_session_get_variable(sessions[0], tensor->name, values, tensor->bytes, &f->error));
        EXPECT_OK(f, hx_session_set_variable(sessions[1], tensor->name, values, tensor->bytes, &f->error));
    }
    void *from, *to;
    for (size_t i = 0; (tensor = hx_trainer_state(trainers[0], i, &from)) && hx_trainer_state(trainers[1], i, &to); i++)
        memcpy(to, from, tensor->bytes);
    assert_true(train(f, trainers[0], 3) == train(f, trainers[1], 3));
    assert_int_equal(hx_trainer_step_count(trainers[1]), 104);
    for (int i = 0; i < 2; i++) {
        hx_trainer_destroy(trainers[i]);
        hx_session_destroy(sessions[i]);
    }
    hx_program_destroy(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_metric_of_ones_own_is_averaged_over_samples_from_memory),
        cmocka_unit_test(an_app_trains_and_swaps_weights_without_files),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
