#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "formats/json.h"
#include "runtime/program.h"
#include "tools/cli/train/training.h"

#define CHECKPOINT_MS 30000
#define DEFAULT_LOG_ENTRIES 20
#define SHOWN_CLASSES 10

enum { BEFORE, AFTER };
static const char *const evaluation_names[] = {"before", "after"};

typedef struct log_entry {
    int64_t step;
    double loss; /* the mean over the steps since the previous entry */
} log_entry;

typedef struct progress {
    int64_t steps_per_epoch, total_steps, first_step;
    double elapsed_ms;
    HX_LIST(log_entry) log;
    cli_evaluation evaluations[2];
} progress;

/* A step never takes batches from two epochs. */
static hx_status take_step(cli_training *training, const progress *run, double *out_loss, hx_error *error) {
    const cli_batches *batches = &training->batches;
    int64_t step = hx_trainer_step_count(training->trainer);
    size_t accumulate = (size_t)HX_MAX(training->settings->accumulate, 1),
           first = (size_t)(step % run->steps_per_epoch) * accumulate;
    size_t end = HX_MIN(first + accumulate, batches->count);
    double sum = 0, weight = 0;
    for (size_t batch = first; batch < end; batch++) {
        int64_t rows;
        double loss;
        HX_TRY(cli_batches_read(training, (size_t)(step / run->steps_per_epoch), batch, &rows, error));
        HX_TRY(hx_trainer_backward(training->trainer, batches->inputs, batches->input_count, rows, &loss, error));
        double share = rows ? (double)rows / (double)hx_trainer_batch(training->trainer)->rows : 1;
        sum += share * loss;
        weight += share;
    }
    *out_loss = sum / weight;
    return hx_trainer_step(training->trainer, NULL, error);
}

static hx_status run_steps(cli_training *training, progress *run, hx_error *error) {
    cli_context *cli = training->cli;
    const hx_train_settings *settings = training->settings;
    int64_t log_every = settings->log_every ? settings->log_every : hx_ceil_div(run->total_steps, DEFAULT_LOG_ENTRIES);
    double start_ms = hx_now_ms(), saved_ms = start_ms, loss_sum = 0, losses = 0, step_loss = 0;
    char label[64] = "Training";
    for (int64_t step = run->first_step + 1; step <= run->total_steps; step++) {
        HX_TRY(hx_progress(&cli->host, label, (uint64_t)step - 1, (uint64_t)run->total_steps, error));
        HX_TRY(take_step(training, run, &step_loss, error));
        loss_sum += step_loss;
        losses++;
        if (step % log_every == 0 || step == run->total_steps) {
            if (!HX_PUSH(&cli->arena, &run->log, (log_entry){step, loss_sum / losses})) return hx_fail_memory(error);
            (void)snprintf(label, sizeof label, "Training, loss %.4g", loss_sum / losses);
            loss_sum = losses = 0;
        }
        bool is_due = settings->checkpoint_every ? step % settings->checkpoint_every == 0
                                                 : hx_now_ms() - saved_ms > CHECKPOINT_MS;
        if (!is_due || step == run->total_steps) continue;
        HX_TRY(cli_save_training(training, error));
        saved_ms = hx_now_ms();
    }
    run->elapsed_ms = hx_now_ms() - start_ms;
    return cli_save_training(training, error);
}

static void write_json(const cli_training *training, const progress *run, hx_buffer *out) {
    hx_json_open(out, NULL, '{');
    hx_json_add_int(out, "steps", hx_trainer_step_count(training->trainer));
    hx_json_add_int(out, "resumed_from", run->first_step);
    hx_json_add_real(out, "train_ms", run->elapsed_ms);
    hx_json_add_text(out, "measured_on", hx_engine_name(hx_program_engine(training->model.program)));
    hx_json_open(out, "log", '[');
    for (size_t i = 0; i < run->log.count; i++) {
        hx_json_open(out, NULL, '{');
        hx_json_add_int(out, "step", run->log.items[i].step);
        hx_json_add_real(out, "loss", run->log.items[i].loss);
        hx_json_close(out, "}");
    }
    hx_json_close(out, "]");
    if (training->classes.names.count) {
        hx_json_open(out, "classes", '[');
        for (size_t i = 0; i < training->classes.names.count; i++)
            hx_json_add_text(out, NULL, training->classes.names.items[i]);
        hx_json_close(out, "]");
    }
    hx_json_add_real(out, "peak_rss_mb", cli_peak_rss_mb());
    for (int when = BEFORE; training->settings->eval && when <= AFTER; when++) {
        hx_json_open(out, evaluation_names[when], '{');
        hx_json_add_real(out, "loss", run->evaluations[when].loss);
        hx_json_add_real(out, "accuracy", run->evaluations[when].accuracy);
        hx_json_close(out, "}");
    }
    hx_json_close(out, "}");
}

static void write_text(const cli_training *training, const progress *run, hx_buffer *out) {
    int64_t steps = hx_trainer_step_count(training->trainer);
    hx_buffer_printf(out, "%s: %" PRId64 " steps, %" PRId64 " of them now, in %.1f s on %s\n",
                     training->cli->settings.output, steps, steps - run->first_step, run->elapsed_ms / 1000,
                     cli_engine_phrase(hx_program_engine(training->model.program)));
    hx_strings names = training->classes.names;
    if (names.count) hx_buffer_printf(out, "  %zu classes: ", names.count);
    for (size_t i = 0; i < HX_MIN(names.count, SHOWN_CLASSES); i++)
        hx_buffer_printf(out, "%s%s", names.items[i],
                         i + 1 == names.count    ? "\n"
                         : i + 1 < SHOWN_CLASSES ? ", "
                                                 : ", ...\n");
    for (size_t i = 0; i < run->log.count; i++)
        hx_buffer_printf(out, "  step %-7" PRId64 " loss %.5g\n", run->log.items[i].step, run->log.items[i].loss);
    for (int when = BEFORE; training->settings->eval && when <= AFTER; when++) {
        const cli_evaluation *evaluation = &run->evaluations[when];
        hx_buffer_printf(out, "  %-6s  held-out loss %.5g", evaluation_names[when], evaluation->loss);
        hx_buffer_printf(out, isnan(evaluation->accuracy) ? "\n" : ", accuracy %.2f%%\n", 100 * evaluation->accuracy);
    }
}

hx_status cli_settle_classes(const hx_module *program, hx_class_list *classes, hx_error *error) {
    size_t forward;
    HX_TRY(hx_module_find_method(program, "forward", &forward, error));
    hx_find_scores(program->methods.items[forward].graph, &classes->required_count);
    return classes->required_count ? hx_check_class_count(classes->names, classes->required_count, true, error) : HX_OK;
}

/* Creates the trainer and opens the data. With a cosine schedule the trainer is created twice: the schedule needs the
 * number of steps, which depends on the data, and opening the data needs a trainer's input shapes. */
static hx_status start(cli_training *training, progress *run, hx_error *error) {
    const hx_train_settings *settings = training->settings;
    hx_train_options options = settings->options;
    HX_TRY(cli_model_load(training->cli, &training->model, error));
    HX_TRY(hx_trainer_create(training->model.session, &options, &training->trainer, error));
    HX_TRY(cli_augment_open(training, error));
    HX_TRY(cli_model_class_names(training->cli, &training->model, &training->classes.names, error));
    HX_TRY(cli_settle_classes(&training->model.program->module, &training->classes, error));
    HX_TRY(cli_batches_open(training, error));
    run->steps_per_epoch = hx_ceil_div((int64_t)training->batches.count, HX_MAX(settings->accumulate, 1));
    run->total_steps = settings->steps ? settings->steps : HX_MAX(settings->epochs, 1) * run->steps_per_epoch;
    if (!settings->cosine) return HX_OK;
    options.cosine_steps = run->total_steps;
    hx_trainer_destroy(training->trainer);
    return hx_trainer_create(training->model.session, &options, &training->trainer, error);
}

static hx_status train(cli_training *training, hx_error *error) {
    progress run = {0};
    HX_TRY(start(training, &run, error));
    if (training->settings->resume) HX_TRY(cli_resume_training(training, error));
    run.first_step = hx_trainer_step_count(training->trainer);
    if (training->settings->eval) HX_TRY(cli_evaluate(training, &run.evaluations[BEFORE], error));
    HX_TRY(run_steps(training, &run, error));
    if (training->settings->eval) HX_TRY(cli_evaluate(training, &run.evaluations[AFTER], error));
    (training->cli->settings.json ? write_json : write_text)(training, &run, &training->cli->out);
    return HX_OK;
}

static hx_status train_command(cli_context *cli, hx_error *error) {
    cli_training training = {cli, &cli->settings.train, .classes.arena = &cli->arena};
    HX_TRY(cli_train_checkpoint_path(cli, &training.checkpoint_path, error));
    hx_status status = train(&training, error);
    hx_dataset_close(training.batches.data);
    cli_held_out_close(&training.held_out);
    hx_trainer_destroy(training.trainer);
    cli_model_close(&training.model);
    return status;
}

const cli_command cli_train_command = {
    .id = HX_CMD_TRAIN,
    .name = "train",
    .synopsis = "PROGRAM.hxp --data DATA -o WEIGHTS.safetensors [OPTION...]",
    .summary = "Train a program that was compiled with --train",
    .example = "model.hxp --data train.safetensors --eval test.safetensors -o weights.safetensors --epochs 3",
    .operand = "a program (.hxp)",
    .run = train_command,
};
