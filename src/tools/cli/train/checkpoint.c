/* The weights file holds the session's variables under PyTorch's names. The checkpoint beside it holds the same
 * variables, the trainer's state and the run's identity. Each file is replaced atomically, the checkpoint first. */
#include <string.h>
#include <unistd.h>

#include "data/checkpoint.h"
#include "options/parse.h"
#include "runtime/program.h"
#include "tools/cli/train/training.h"

#define RUN_KEY "trainer.run"

/* The settings that decide the order of the batches. A checkpoint can resume only a run in which they are the same. */
typedef struct run_identity {
    int64_t version, model_hash, items, per_batch, accumulate, seed;
    int64_t order; /* a mask of the flags below */
} run_identity;

enum { NO_SHUFFLE = 1, DROP_LAST = 2, FLIP = 4, RANDOM_CROP = 8 };

typedef struct contents {
    hx_tensor_list list; /* the variables, the trainer's state, and last the run */
    run_identity run;
} contents;

static hx_status list_contents(const cli_training *training, contents *all, hx_error *error) {
    const hx_train_settings *settings = training->settings;
    const hx_program *program = training->model.program;
    *all = (contents){.list.arena.host = &training->cli->host};
    all->run = (run_identity){1,
                              (int64_t)program->module.methods.items[0].source_hash,
                              (int64_t)training->batches.items.count,
                              (int64_t)training->batches.per_batch,
                              HX_MAX(settings->accumulate, 1),
                              settings->seed,
                              (settings->no_shuffle ? NO_SHUFFLE : 0) | (settings->drop_last ? DROP_LAST : 0) |
                                  (settings->flip ? FLIP : 0) | (settings->random_crop ? RANDOM_CROP : 0)};
    hx_strings names = training->classes.names;
    if (names.count && !(all->list.classes = hx_class_names_text(&all->list.arena, names)))
        return hx_fail_memory(error);
    hx_tensor_list_add_trainer(&all->list, training->trainer);
    hx_tensor_list_add(&all->list, RUN_KEY, (hx_type){HX_I64, HX_SHAPE(sizeof all->run / sizeof(int64_t))}, &all->run);
    return all->list.out_of_memory ? hx_fail_memory(error) : HX_OK;
}

void cli_list_weight_files(const hx_settings *settings, const char *checkpoint, const char *out[CLI_WEIGHT_FILES]) {
    const char *files[CLI_WEIGHT_FILES] = {settings->operands.items[0], settings->weights, settings->output,
                                           checkpoint};
    memcpy(out, files, sizeof files);
}

static hx_status write_files(cli_training *training, hx_tensor_list *list, hx_error *error) {
    const hx_settings *settings = &training->cli->settings;
    const char *checkpoint = training->checkpoint_path;
    const char *weight_files[CLI_WEIGHT_FILES];
    cli_list_weight_files(settings, checkpoint, weight_files);
    hx_strings private_as = {weight_files, CLI_WEIGHT_FILES};
    hx_output_options options = {private_as, .keeps_old = !settings->train.resume && !training->has_saved};
    hx_output_file file;
    HX_TRY(hx_tensor_list_save(list, checkpoint, options, &file, error));
    training->has_saved = true;
    hx_log_kept_file(&training->cli->host, &file);
    list->tensors.count = hx_program_variable_count(training->model.program); /* those come first */
    return hx_tensor_list_save(list, settings->output, (hx_output_options){private_as}, &file, error);
}

hx_status cli_save_training(cli_training *training, hx_error *error) {
    contents all;
    hx_status status = list_contents(training, &all, error);
    if (status == HX_OK) status = write_files(training, &all.list, error);
    hx_arena_free(&all.list.arena);
    return status;
}

static hx_status restore(const hx_tensor_file *file, contents *all, hx_error *error) {
    run_identity saved;
    size_t last = all->list.tensors.count - 1;
    HX_TRY(hx_read_saved_tensor(file, &all->list.tensors.items[last], HX_CHECKPOINT_KIND, &saved, error));
    if (saved.version != all->run.version)
        return hx_fail(error, HX_VERSION_SKEW, "a later release of hexcast wrote it");
    if (saved.model_hash != all->run.model_hash)
        return hx_fail(error, HX_BAD_INPUT, "it is a checkpoint of another model");
    /* A checkpoint with no checksum is older than --drop-last. It may be resumed with or without that flag. */
    if (!file->metadata.checksum) saved.order |= all->run.order & DROP_LAST;
    if (memcmp(&saved, &all->run, sizeof saved) != 0)
        return hx_fail(error, HX_BAD_INPUT,
                       "that run had another amount of data, batch size, --accumulate, --seed, --no-shuffle, "
                       "--drop-last, --flip or --random-crop");
    if (file->metadata.classes && (!all->list.classes || strcmp(file->metadata.classes, all->list.classes) != 0))
        return hx_fail(error, HX_BAD_INPUT, "that run had other classes");
    for (size_t i = 0; i < last; i++)
        HX_TRY(hx_read_saved_tensor(file, &all->list.tensors.items[i], HX_CHECKPOINT_KIND, all->list.data.items[i],
                                    error));
    if (file->tensors.count == all->list.tensors.count) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT, "that run had another optimizer, or trained other parameters");
}

hx_status cli_train_checkpoint_path(cli_context *cli, const char **out_path, hx_error *error) {
    const hx_settings *settings = &cli->settings;
    if (!settings->train.data || !settings->output)
        return hx_fail(error, HX_BAD_ARGUMENT, "train needs --data DATA and -o WEIGHTS.safetensors");
    *out_path = hx_arena_printf(&cli->arena, "%s" CLI_CHECKPOINT_SUFFIX, settings->output);
    if (!*out_path) return hx_fail_memory(error);
    HX_TRY(hx_check_output_path(settings, *out_path, NULL, error));
    if (!settings->train.resume || access(*out_path, F_OK) == 0 || access(settings->output, F_OK) != 0) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT,
                   "cannot resume: %s is missing. To continue from the weights alone, use --weights", *out_path);
}

hx_status cli_resume_training(cli_training *training, hx_error *error) {
    cli_context *cli = training->cli;
    if (access(training->checkpoint_path, F_OK) != 0) {
        hx_log(&cli->host, HX_LOG_WARNING, "there is no checkpoint yet, so training starts from the beginning");
        return HX_OK;
    }
    contents all;
    hx_tensor_file file = {0};
    hx_status status = list_contents(training, &all, error);
    if (status == HX_OK) status = cli_open_variables(cli, training->checkpoint_path, &file, error);
    if (status == HX_OK && (status = restore(&file, &all, error)) != HX_OK)
        hx_error_prefix(error, "%s", training->checkpoint_path);
    if (status == HX_OK && hx_trainer_step_count(training->trainer) < 0)
        status = hx_fail(error, HX_BAD_FILE, "%s is corrupt", training->checkpoint_path);
    if (status != HX_OK) {
        hx_error_prefix(error, "cannot resume");
        hx_error_append(error,
                        ". Repeat that run's options, or drop --resume to start again, which keeps this checkpoint");
    }
    hx_tensor_file_close(&file);
    hx_arena_free(&all.list.arena);
    return status;
}
