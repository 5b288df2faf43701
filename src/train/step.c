/* Runs batches and optimizer steps. On an NPU, gradients are computed in fp16 with dynamic loss scaling. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "reference/random.h"
#include "train/batch.h"
#include "train/trainer.h"

/* HTP saturates instead of giving infinity, so a gradient near fp16's limit is treated as an overflow. */
#define OVERFLOWING_GRADIENT 32768.0f
#define QUIET_GRADIENT 128.0f
#define QUIET_BATCHES_TO_GROW 20
#define LOWEST_SCALE_EXPONENT (-14)
#define HIGHEST_SCALE_EXPONENT 14

void hx_fill_noise(float *noise, size_t count, hx_random_state state, size_t input) {
    enum { STEPS = 1 << 11 };
    hx_fill_uniform(noise, count, state, ~(uint64_t)input); /* the graph's own draws count up from 0 */
#pragma omp simd
    for (size_t i = 0; i < count; i++) noise[i] = (float)(int)(noise[i] * STEPS) / STEPS;
}

/* A batch's random numbers depend only on the seed and on its number, so a resumed run draws the same ones. */
static hx_random_state batch_random_state(const hx_trainer *trainer) {
    return (hx_random_state){trainer->options.seed, (uint64_t)trainer->counters.batches};
}

hx_status hx_check_label(int64_t label, int64_t classes, hx_error *error) {
    if (label >= 0 && label < classes) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT,
                   "the label %" PRId64 " is out of range: the model has %" PRId64 " classes, from 0", label, classes);
}

static void *own_input(const hx_trainer *trainer, size_t input) {
    return trainer->own_inputs[input - trainer->model_inputs];
}

/* Checks the number of real rows in a batch, and sets *rows to 0 if the batch is full. */
static hx_status check_rows(const hx_trainer *trainer, int64_t *rows, hx_error *error) {
    const hx_batch *batch = &trainer->batch;
    const hx_tensor_info *last = hx_trainer_input(trainer, trainer->model_inputs - (trainer->loss == HX_LOSS_MODEL));
    int64_t full = batch->rows ? batch->rows : last && last->rank ? last->dims[0] : 1;
    if (*rows < 0 || *rows > full)
        return hx_fail(error, HX_BAD_ARGUMENT, "a batch has %" PRId64 " rows, not %" PRId64, full, *rows);
    if (*rows == full) *rows = 0;
    if (*rows == 0 || batch->kind == HX_BATCH_INDEPENDENT) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT,
                   "a batch of %" PRId64 " rows cannot be filled up to %" PRId64 ", since %s. Leave it out", *rows,
                   full, batch->reason);
}

/* Weights each loss term by 1, or by 0 for padding and ignored labels. Gives the counts of weighted and of all
 * terms. */
static hx_status weigh_terms(hx_trainer *trainer, int64_t rows, double *out_counted, double *out_terms,
                             hx_error *error) {
    *out_counted = *out_terms = 1;
    if (trainer->loss == HX_LOSS_MODEL) return HX_OK;
    size_t target = trainer->model_inputs + trainer->noise_inputs;
    const hx_tensor_info *info = trainer->method->inputs[target];
    int64_t count = (int64_t)(trainer->inputs[target + 1].bytes / sizeof(float));
    HX_TRY(hx_check_buffer(info, trainer->inputs[target].data, trainer->inputs[target].bytes, error));

    const int64_t *labels = trainer->loss == HX_LOSS_CROSS_ENTROPY ? trainer->inputs[target].data : NULL;
    float *weights = own_input(trainer, target + 1);
    int64_t counted = 0, piece = count / trainer->weights_outer,
            end = rows ? piece / trainer->batch.rows * rows : piece;
    for (int64_t i = 0; i < count; i++) {
        bool counts = i % piece < end && !(labels && labels[i] == HX_IGNORED_LABEL);
        if (counts && labels) HX_TRY(hx_check_label(labels[i], trainer->classes, error));
        weights[i] = counts;
        counted += counts;
    }
    *out_terms = (double)info->bytes / (double)hx_dtype_size(info->dtype);
    *out_counted = *out_terms * (double)counted / (double)count;
    return HX_OK;
}

static void copy_state(hx_trainer *trainer, bool restores) {
    hx_session *session = trainer->session;
    for (size_t i = 0; i < session->program->variables.count; i++) {
        void *saved = trainer->saved_state[i], *live = session->variables[i];
        if (saved)
            memcpy(restores ? live : saved, restores ? saved : live, hx_program_variable(session->program, i)->bytes);
    }
}

static float *newest_gradient(const hx_trainer *trainer, const hx_parameter *parameter) {
    return trainer->has_gradients ? parameter->fresh : parameter->gradient;
}

static double largest_in_piece(const hx_parameter_piece *piece, const void *trainer) {
    const float *gradient = newest_gradient(trainer, piece->parameter);
    /* Magnitudes are ordered as their bits are, with NaN last. Clang does not vectorize a maximum of floats. */
    int32_t largest_bits = 0;
#pragma omp simd reduction(max : largest_bits)
    for (size_t i = piece->first; i < piece->end; i++) {
        int32_t bits;
        memcpy(&bits, &gradient[i], sizeof bits);
        largest_bits = HX_MAX(largest_bits, bits & INT32_MAX);
    }
    float largest;
    memcpy(&largest, &largest_bits, sizeof largest);
    return isfinite(largest) ? largest : INFINITY;
}

/* The largest magnitude among the new gradients, or infinity if any of them is not finite. */
static float largest_gradient(hx_trainer *trainer) {
    hx_for_each_piece(trainer, largest_in_piece, trainer);
    double largest = 0;
    for (size_t i = 0; i < trainer->pieces.count; i++) largest = HX_MAX(largest, trainer->pieces.items[i].result);
    return (float)largest;
}

static void adapt_scale(hx_train_counters *counters, float largest) {
    counters->quiet_batches = largest < QUIET_GRADIENT ? counters->quiet_batches + 1 : 0;
    if (counters->quiet_batches < QUIET_BATCHES_TO_GROW) return;
    counters->quiet_batches = 0;
    counters->scale_exponent = HX_MIN(counters->scale_exponent + 1, HIGHEST_SCALE_EXPONENT);
}

/* If the gradients overflow, the batch runs again with a smaller loss scale, so no batch is skipped. */
static hx_status run_batch(hx_trainer *trainer, float *out_scale, hx_error *error) {
    const hx_method_info *method = trainer->method;
    hx_train_counters *counters = &trainer->counters;
    bool in_fp16 = trainer->session->program->npu != NULL;
    int exponent =
        in_fp16 ? (int)HX_MIN(HX_MAX(counters->scale_exponent, LOWEST_SCALE_EXPONENT), HIGHEST_SCALE_EXPONENT) : 0;
    for (;; exponent -= 2, copy_state(trainer, true)) {
        *out_scale = *(float *)own_input(trainer, method->input_count - 1) = ldexpf(1, exponent);
        trainer->session->random = batch_random_state(trainer);
        HX_TRY(hx_session_run(trainer->session, trainer->method_index, trainer->inputs, method->input_count,
                              trainer->outputs, method->output_count, error));
        float loss = *(const float *)trainer->outputs[0].data, largest = largest_gradient(trainer);
        bool has_loss = in_fp16 ? fabsf(loss) < HX_F16_MAX : isfinite(loss);
        if (has_loss && (in_fp16 ? largest < OVERFLOWING_GRADIENT : isfinite(largest))) {
            counters->scale_exponent = exponent;
            if (in_fp16) adapt_scale(counters, largest);
            return HX_OK;
        }
        if (!has_loss || !in_fp16 || exponent - 2 < LOWEST_SCALE_EXPONENT)
            return hx_fail(error, HX_BAD_INPUT,
                           "the %s is not finite at step %" PRId64
                           ": check the data for NaN, or lower the learning rate",
                           has_loss ? "gradient" : "loss", counters->steps + 1);
    }
}

/* Points the method's outputs at the buffers for this batch's gradients. */
static hx_status bind_gradients(hx_trainer *trainer, hx_error *error) {
    if (trainer->has_gradients && !trainer->fresh_gradients) HX_TRY(hx_allocate_gradients(trainer, true, error));
    for (size_t p = 0; p < trainer->parameter_count; p++)
        trainer->outputs[p + 1].data = newest_gradient(trainer, &trainer->parameters[p]);
    return HX_OK;
}

hx_status hx_trainer_backward(hx_trainer *trainer, const hx_input *batch, size_t input_count, int64_t rows,
                              double *out_loss, hx_error *error) {
    size_t expected = trainer->model_inputs + (trainer->loss != HX_LOSS_MODEL);
    if (input_count != expected || (expected && !batch))
        return hx_fail(error, HX_BAD_INPUT, "a batch holds %zu tensors, not %zu", expected, batch ? input_count : 0);
    for (size_t i = 0; i < expected; i++)
        trainer->inputs[i < trainer->model_inputs ? i : i + trainer->noise_inputs] = batch[i];
    double counted, terms;
    HX_TRY(check_rows(trainer, &rows, error));
    HX_TRY(weigh_terms(trainer, rows, &counted, &terms, error));
    HX_TRY(bind_gradients(trainer, error));
    for (size_t i = trainer->model_inputs; i < trainer->model_inputs + trainer->noise_inputs; i++)
        hx_fill_noise(own_input(trainer, i), trainer->inputs[i].bytes / sizeof(float), batch_random_state(trainer), i);

    float scale;
    copy_state(trainer, false);
    hx_random_state sessions_own = trainer->session->random;
    hx_status status = run_batch(trainer, &scale, error);
    trainer->session->random = sessions_own;
    if (status != HX_OK) {
        copy_state(trainer, true);
        return status;
    }
    if (trainer->has_gradients)
        hx_for_each_piece(trainer, hx_add_fresh_gradient, &(float){trainer->gradient_scale / scale});
    else
        trainer->gradient_scale = scale;
    trainer->gradient_weight += counted;
    trainer->counters.batches++;
    trainer->has_gradients = true;
    if (out_loss) *out_loss = counted > 0 ? *(const float *)trainer->outputs[0].data * terms / counted : 0;
    return HX_OK;
}

static double sum_squares(const hx_parameter_piece *piece, const void *user) {
    (void)user;
    const float *gradient = piece->parameter->gradient;
    double squares = 0;
#pragma omp simd reduction(+ : squares)
    for (size_t i = piece->first; i < piece->end; i++) squares += (double)gradient[i] * gradient[i];
    return squares;
}

static double gradient_norm(hx_trainer *trainer) {
    hx_for_each_piece(trainer, sum_squares, NULL);
    double squares = 0;
    for (size_t i = 0; i < trainer->pieces.count; i++) squares += trainer->pieces.items[i].result;
    return sqrt(squares);
}

hx_status hx_trainer_step(hx_trainer *trainer, double *out_gradient_norm, hx_error *error) {
    if (!trainer->has_gradients)
        return hx_fail(error, HX_BAD_ARGUMENT, "there are no gradients: call hx_trainer_backward first");
    double factor = 1 / fmax(trainer->gradient_weight, 1) / trainer->gradient_scale,
           most = trainer->options.max_gradient_norm;
    double norm = most > 0 || out_gradient_norm ? gradient_norm(trainer) * factor : 0;
    if (most > 0) factor *= fmin(most / (norm + 1e-6), 1);
    if (out_gradient_norm) *out_gradient_norm = norm;
    trainer->counters.steps++;
    hx_update update = hx_plan_update(&trainer->options, trainer->counters.steps, (float)factor);
    hx_for_each_piece(trainer, trainer->options.optimizer == HX_OPTIMIZER_ADAMW ? hx_update_by_adamw : hx_update_by_sgd,
                      &update);
    trainer->gradient_weight = 0;
    trainer->has_gradients = false;
    return HX_OK;
}
