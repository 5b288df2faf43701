/* Loss and accuracy of the forward method on held-out data. */
#include <math.h>
#include <string.h>

#include "data/target.h"
#include "hxp/batch_note.h"
#include "hxp/training.h"
#include "runtime/program.h"
#include "tools/cli/train/training.h"
#include "train/batch.h"

typedef struct tally {
    double loss, right, count;
} tally;

/* Some consecutive elements of the target. */
typedef struct terms {
    int64_t first, end;
} terms;

static void add_squared_errors(tally *total, const hx_tensor_info *output, const void *predicted, const float *target,
                               terms counted) {
    for (int64_t i = counted.first; i < counted.end; i++)
        total->loss += pow(hx_load_real(output->dtype, predicted, i) - target[i], 2);
    total->count += (double)(counted.end - counted.first);
}

static hx_status add_cross_entropies(tally *total, const hx_tensor_info *output, const void *logits,
                                     const int64_t *labels, terms counted, hx_error *error) {
    hx_shape shape = hx_info_type(output).shape;
    int64_t classes = shape.dims[1], inner = hx_shape_span(&shape, 2, shape.rank);
    for (int64_t i = counted.first; i < counted.end; i++) {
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

/* Finds the output that the loss is computed from. With the model's own loss, it is the output that holds the loss. */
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

static hx_status open_held_out(cli_training *training, hx_error *error) {
    cli_context *cli = training->cli;
    hx_arena *arena = &cli->arena;
    cli_held_out *out = &training->held_out;
    cli_model *model = &out->model;
    *model = (cli_model){.program = training->model.program, .session = training->model.session};
    HX_TRY(hx_program_find_method(model->program, "forward", &model->selected.index, error));
    model->selected.method = hx_program_method(model->program, model->selected.index);
    HX_TRY(cli_model_allocate(arena, model, error));

    const hx_module *module = &model->program->module;
    hx_loss loss = hx_trainer_loss(training->trainer);
    size_t count = model->selected.method->input_count;
    HX_TRY(find_output(model->selected.method, loss, &out->output, error));
    HX_TRY(hx_method_batch(arena, module, &module->methods.items[model->selected.index], &out->batch, error));
    const hx_tensor_info *output = model->selected.method->outputs[out->output];
    hx_shape shape = hx_info_type(output).shape;
    hx_type target = hx_target_type(loss, &shape);
    out->target = hx_type_info(&target, training->settings->target ? training->settings->target : HX_TARGET_INPUT);

    out->buffers = HX_NEW(arena, void *, count + 1);
    if (!out->buffers || !(out->buffers[count] = hx_arena_alloc(arena, 1, out->target.bytes)))
        return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) out->buffers[i] = model->input_buffers[i];
    hx_dataset_options options = cli_training_data_options(cli, module, &training->classes, &out->batch);
    options.inputs = model->selected.method->inputs;
    options.input_count = count;
    hx_batch_axis axis = hx_target_axis(loss, &shape, out->batch.outputs[out->output]);
    if (loss != HX_LOSS_MODEL) HX_TRY(hx_append_target(arena, out->target, axis, &options, &out->batch, error));
    return hx_dataset_open(training->settings->eval, &options, &model->selected.data, error);
}

/* Adds the loss of the call that was just made to the total, leaving out any padding rows. */
static hx_status add_call(tally *total, hx_loss loss, const cli_held_out *data, int64_t rows, hx_error *error) {
    const cli_model *model = &data->model;
    const hx_tensor_info *output = model->selected.method->outputs[data->output];
    const void *result = model->outputs[data->output].data,
               *target = data->buffers[model->selected.method->input_count];
    if (loss == HX_LOSS_MODEL) {
        *total = (tally){total->loss + hx_load_real(output->dtype, result, 0), 0, total->count + 1};
        return HX_OK;
    }
    hx_batch_axis axis = data->batch.inputs[model->selected.method->input_count];
    int64_t count = (int64_t)(data->target.bytes / hx_dtype_size(data->target.dtype)), piece = count / axis.outer;
    int64_t real = rows && axis.axis >= 0 ? piece / data->batch.rows * rows : piece;
    for (int64_t first = 0; first < count; first += piece) {
        if (loss == HX_LOSS_MSE)
            add_squared_errors(total, output, result, target, (terms){first, first + real});
        else
            HX_TRY(add_cross_entropies(total, output, result, target, (terms){first, first + real}, error));
    }
    return HX_OK;
}

static hx_status measure(cli_training *training, tally *total, hx_error *error) {
    cli_held_out *data = &training->held_out;
    hx_samples samples = hx_dataset_samples(data->model.selected.data);
    for (size_t call = 0; call < samples.count; call++) {
        hx_sample_info info = {0};
        HX_TRY(hx_progress(&training->cli->host, "Evaluating", call, samples.count, error));
        HX_TRY(samples.read(samples.user, call, data->buffers, &info, error));
        HX_TRY(cli_model_call(&data->model, error));
        HX_TRY(add_call(total, hx_trainer_loss(training->trainer), data, info.rows, error));
    }
    return HX_OK;
}

/* Evaluates, and then restores the session's state and random numbers. So held-out data does not affect training, and
 * a model that draws noise gets the same before training and after. */
static hx_status measure_apart(cli_training *training, hx_arena *arena, tally *total, hx_error *error) {
    hx_session *session = training->model.session;
    size_t count = hx_program_variable_count(session->program);
    void **saved = HX_NEW(arena, void *, count);
    if (!saved) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        const hx_tensor_info *variable = hx_program_variable(session->program, i);
        if (variable->flags & HX_TENSOR_TRAINABLE) continue;
        if (!(saved[i] = hx_arena_copy(arena, session->variables[i], 1, variable->bytes))) return hx_fail_memory(error);
    }
    hx_random_state random = session->random;
    HX_TRY(measure(training, total, error));
    session->random = random;
    for (size_t i = 0; i < count; i++)
        if (saved[i]) memcpy(session->variables[i], saved[i], hx_program_variable(session->program, i)->bytes);
    return HX_OK;
}

hx_status cli_evaluate(cli_training *training, cli_evaluation *out, hx_error *error) {
    hx_arena arena = {.host = &training->cli->host};
    tally total = {0};
    hx_status status = training->held_out.model.selected.data ? HX_OK : open_held_out(training, error);
    if (status == HX_OK) status = measure_apart(training, &arena, &total, error);
    if (status != HX_OK) hx_error_prefix(error, "--eval");
    hx_arena_free(&arena);
    bool classifies = hx_trainer_loss(training->trainer) == HX_LOSS_CROSS_ENTROPY;
    *out = (cli_evaluation){total.loss / total.count, classifies ? total.right / total.count : NAN};
    return status;
}

void cli_held_out_close(cli_held_out *held_out) {
    hx_dataset_close(held_out->model.selected.data);
    cli_model_release_buffers(&held_out->model);
}
