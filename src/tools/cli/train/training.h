/* One run of the train command. */
#ifndef HX_TOOLS_CLI_TRAIN_TRAINING_H
#define HX_TOOLS_CLI_TRAIN_TRAINING_H

#include "data/batching.h"
#include "formats/image_input.h"
#include "tools/cli/model.h"

/* The data as batches, in an order that depends on the seed and the epoch alone, so that a run can resume anywhere. */
typedef struct cli_batches {
    hx_dataset *data;
    hx_samples items; /* single rows, or whole batches if some input has no batch axis */
    size_t per_batch; /* how many items make a batch */
    size_t count;     /* batches in an epoch */
    bool shuffles;
    size_t input_count;
    hx_input *inputs;
    void **buffers, **item_buffers; /* for a batch, and for one item */
} cli_batches;

typedef struct cli_augmenter {
    size_t input;
    hx_frame frame; /* has no channels unless --flip or --random-crop is given */
    float *source;  /* room for two images */
    struct cli_tap *taps;
} cli_augmenter;

/* The data of --eval: the forward method's inputs, followed by the target of one of its outputs. */
typedef struct cli_held_out {
    cli_model model; /* it borrows the training's program and session */
    size_t output;
    hx_tensor_info target;
    hx_batch batch;
    void **buffers;
} cli_held_out;

typedef struct cli_training {
    cli_context *cli;
    const hx_train_settings *settings;
    cli_model model;
    hx_trainer *trainer;
    cli_batches batches;
    cli_augmenter augmenter;
    cli_held_out held_out;
    hx_class_list classes;
    const char *checkpoint_path;
    bool has_saved;
} cli_training;

/* How --data and --eval are opened, for calls of this batch. The caller adds the inputs. */
hx_dataset_options cli_training_data_options(cli_context *cli, const hx_module *program, hx_class_list *classes,
                                             const hx_batch *batch);

hx_status cli_batches_open(cli_training *training, hx_error *error);
/* Reads one batch into `inputs`. A short last batch is padded with rows from the start of the epoch. *out_rows is then
 * the number of real rows; for a full batch it is 0. */
hx_status cli_batches_read(cli_training *training, size_t epoch, size_t batch, int64_t *out_rows, hx_error *error);

/* Call this before the data is opened. It checks that the model has a score for each name. If there are no names, class
 * folders must then cover every class, since a missing one would shift the labels. */
hx_status cli_settle_classes(const hx_module *program, hx_class_list *classes, hx_error *error);

hx_status cli_augment_open(cli_training *training, hx_error *error);
/* Flips and crops the images of the batch that was just read. The same key gives the same flips and crops. */
void cli_augment(cli_training *training, uint64_t key);

#define CLI_CHECKPOINT_SUFFIX ".checkpoint"

/* Gives the checkpoint's path: the output's path plus that suffix. Fails if --data or -o is missing. Also fails if
 * --resume finds weights but no checkpoint, since training would restart and overwrite them. */
hx_status cli_train_checkpoint_path(cli_context *cli, const char **out_path, hx_error *error);
enum { CLI_WEIGHT_FILES = 4 };
/* Lists the files that hold a run's weights; an entry may be NULL. A file that the run writes must be no more readable
 * than any of these. */
void cli_list_weight_files(const hx_settings *settings, const char *checkpoint, const char *out[CLI_WEIGHT_FILES]);
/* Writes the checkpoint, and then the weights. An earlier run's checkpoint is renamed and kept, unless this run resumed
 * it. */
hx_status cli_save_training(cli_training *training, hx_error *error);
hx_status cli_resume_training(cli_training *training, hx_error *error);

typedef struct cli_evaluation {
    double loss, accuracy; /* `accuracy` is NAN unless the loss is cross-entropy */
} cli_evaluation;

/* The first call opens --eval, which stays open until cli_held_out_close, so that its images are decoded once. */
hx_status cli_evaluate(cli_training *training, cli_evaluation *out, hx_error *error);
void cli_held_out_close(cli_held_out *held_out);

#endif
