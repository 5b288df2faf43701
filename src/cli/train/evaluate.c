/* Loss and accuracy of the forward method on held-out data. */
#include <math.h>

#include "cli/train/training.h"
#include "program/training.h"
#include "train/batch.h"

typedef struct tally {
    double loss, right, count;
} tally;

static void add_squared_errors(tally *total, const hx_tensor_info *output, const void *predicted, const float *target,
                               int64_t count) {
    for (int64_t i = 0; i < count; i++) total->loss += pow(hx_load_real(output->dtype, predicted, i) - target[i], 2);
    total->count += (double)count;
}

static hx_status add_cross_entropies(tally *total, const hx_tensor_info *output, const void *logits,
                                     const int64_t *labels, int64_t count, hx_error *error) {
    hx_shape shape = hx_info_type(output).shape;
    int64_t classes = shape.dims[1], inner = hx_shape_span(&shape, 2, shape.rank);
    for (int64_t i = 0; i < count; i++) {
        if (labels[i] == HX_IGNORED_LABEL) continue;
        HX_TRY(hx_check_label(labels[i], classes, error));
        int64_t first = i / inner * classes * inner + i % inner, best = 0;
        double largest = -INFINITY, sum = 0;
        for (int64_t k = 0; k < classes; k++) {
            double logit = hx_load_real(output->dtype, logits, first + k * inner);
            if (logit > largest) best = k;
            largest = fmax(largest, logit);
        }
        for (int64_t k = 0; k < classes; k++)
            sum += exp(hx_load_real(output->dtype, logits, first + k * inner) - largest);
        total->loss += log(sum) + largest - hx_load_real(output->dtype, logits, first + labels[i] * inner);
        total->right += best == labels[i];
        total->count++;
    }
    return HX_OK;
}

/* The output that the loss is of, or that is the loss. */
static hx_status find_output(const hx_method_info *method, hx_loss loss, size_t *out_index, hx_error *error) {
    for (*out_index = 0; *out_index < method->output_count; ++*out_index) {
        const hx_tensor_info *output = method->outputs[*out_index];
        if (!hx_dtype_is_float(output->dtype)) continue;
        if (loss == HX_LOSS_MODEL ? output->bytes == hx_dtype_size(output->dtype)
                                  : loss == HX_LOSS_MSE || output->rank >= 2)
            return HX_OK;
    }
    return hx_fail(error, HX_BAD_FILE, "the program's forward method has no output for its loss");
}

static hx_tensor_info target_for(const cli_training *training, const hx_tensor_info *output) {
    hx_type type = {HX_F32, hx_info_type(output).shape};
    if (hx_trainer_loss(training->trainer) == HX_LOSS_CROSS_ENTROPY) {
        type.dtype = HX_I64;
        type.shape.rank--;
        for (int i = 1; i < type.shape.rank; i++) type.shape.dims[i] = output->dims[i + 1];
    }
    return hx_type_info(&type, training->settings->target ? training->settings->target : HX_TARGET_INPUT);
}

static hx_status measure(cli_training *training, cli_model *model, hx_arena *arena, tally *total, hx_error *error) {
    cli_context *cli = training->cli;
    hx_loss loss = hx_trainer_loss(training->trainer);
    size_t index, count = model->method->input_count;
    HX_TRY(find_output(model->method, loss, &index, error));
    const hx_tensor_info *output = model->method->outputs[index], target = target_for(training, output);
    const hx_tensor_info **inputs = HX_NEW(arena, const hx_tensor_info *, count + 1);
    void **buffers = HX_NEW(arena, void *, count + 1);
    if (!inputs || !buffers || !(buffers[count] = hx_arena_alloc(arena, 1, target.bytes))) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        inputs[i] = model->method->inputs[i];
        buffers[i] = model->input_buffers[i];
    }
    inputs[count] = &target;
    hx_dataset_options options = {&cli->host, cli->program->formats, inputs, count + (loss != HX_LOSS_MODEL)};
    HX_TRY(hx_dataset_open(training->settings->eval, &options, &model->data, error));

    hx_samples samples = hx_dataset_samples(model->data);
    int64_t full_rows = hx_dataset_describe(model->data).batch,
            terms = (int64_t)(target.bytes / hx_dtype_size(target.dtype));
    for (size_t call = 0; call < samples.count; call++) {
        hx_sample_info info = {0};
        HX_TRY(hx_progress(&cli->host, "Evaluating", call, samples.count, error));
        HX_TRY(samples.read(samples.user, call, buffers, &info, error));
        HX_TRY(cli_model_call(model, error));
        double share = info.rows && full_rows ? (double)info.rows / (double)full_rows : 1;
        const void *result = model->outputs[index].data;
        if (loss == HX_LOSS_MSE)
            add_squared_errors(total, output, result, buffers[count], llround(share * (double)terms));
        if (loss == HX_LOSS_CROSS_ENTROPY)
            HX_TRY(add_cross_entropies(total, output, result, buffers[count], llround(share * (double)terms), error));
        if (loss == HX_LOSS_MODEL)
            *total = (tally){total->loss + share * hx_load_real(output->dtype, result, 0), 0, total->count + share};
    }
    return HX_OK;
}

hx_status cli_evaluate(cli_training *training, cli_evaluation *out, hx_error *error) {
    cli_model model = {.program = training->model.program, .session = training->model.session};
    hx_arena arena = {.host = &training->cli->host};
    tally total = {0};
    HX_TRY(hx_program_find_method(model.program, "forward", &model.method_index, error));
    model.method = hx_program_method(model.program, model.method_index);
    hx_status status = cli_model_allocate(&arena, &model, error);
    if (status == HX_OK) status = measure(training, &model, &arena, &total, error);
    if (status != HX_OK) hx_error_prefix(error, "--eval");
    hx_dataset_close(model.data);
    hx_arena_free(&arena);
    bool classifies = hx_trainer_loss(training->trainer) == HX_LOSS_CROSS_ENTROPY;
    *out = (cli_evaluation){total.loss / total.count, classifies ? total.right / total.count : NAN};
    return status;
}
