#include <string.h>

#include "base/hash.h"
#include "runtime/program.h"
#include "tools/cli/train/training.h"

/* Maps an index to its shuffled position without storing a permutation. A Feistel network permutes the next larger
 * power of four, and is applied repeatedly until the result is less than `count`. */
static size_t shuffled(size_t index, size_t count, uint64_t key) {
    int half_bits = 1;
    while ((uint64_t)1 << 2 * half_bits < count) half_bits++;
    uint64_t mask = ((uint64_t)1 << half_bits) - 1, place = index;
    do {
        for (uint64_t round = 0; round < 6; round++) {
            uint64_t low = place & mask;
            place = low << half_bits | ((place >> half_bits ^ hx_hash(&low, sizeof low, key + round)) & mask);
        }
    } while (place >= count);
    return place;
}

/* Whether batches can be assembled from single rows. That requires every used input to have a batch axis. */
static bool has_only_rows(const cli_training *training) {
    const hx_batch *batch = hx_trainer_batch(training->trainer);
    for (size_t i = 0; i < training->batches.input_count; i++)
        if (batch->inputs[i].axis < 0 && !(hx_trainer_input(training->trainer, i)->flags & HX_TENSOR_UNUSED))
            return false;
    return batch->rows > 1;
}

hx_dataset_options cli_training_data_options(cli_context *cli, const hx_module *program, hx_class_list *classes,
                                             const hx_batch *batch) {
    return (hx_dataset_options){.host = &cli->host,
                                .formats = cli->program->formats,
                                .batch = batch,
                                .program = program,
                                .drops_last = cli->settings.train.drop_last && batch->kind != HX_BATCH_INDEPENDENT,
                                .may_drop = true,
                                .classes = classes,
                                .keeps_images = true,
                                .threads = cli->settings.threads};
}

/* Opens the data as a list of items, `per_batch` of which make a batch. An item is a single row if `per_batch` is the
 * batch size, or a whole batch if it is 1. */
static hx_status open_items(cli_training *training, int64_t per_batch, hx_error *error) {
    cli_batches *batches = &training->batches;
    cli_context *cli = training->cli;
    hx_batch batch = *hx_trainer_batch(training->trainer);
    batch.rows /= per_batch;
    hx_tensor_info *items = HX_NEW(&cli->arena, hx_tensor_info, batches->input_count);
    const hx_tensor_info **listed = HX_NEW(&cli->arena, const hx_tensor_info *, batches->input_count);
    if (!items || !listed) return hx_fail_memory(error);
    for (size_t i = 0; i < batches->input_count; i++) {
        items[i] = *hx_trainer_input(training->trainer, i);
        listed[i] = &items[i];
        if (batch.inputs[i].axis >= 0) {
            items[i].dims[batch.inputs[i].axis] /= per_batch;
            items[i].bytes /= (size_t)per_batch;
        }
        batches->item_buffers[i] =
            per_batch == 1 ? batches->buffers[i] : hx_arena_alloc(&cli->arena, 1, items[i].bytes);
        if (!batches->item_buffers[i]) return hx_fail_memory(error);
    }
    if (training->settings->target && hx_trainer_loss(training->trainer) != HX_LOSS_MODEL)
        items[batches->input_count - 1].name = training->settings->target;
    hx_dataset_options options =
        cli_training_data_options(cli, &training->model.program->module, &training->classes, &batch);
    options.inputs = listed;
    options.input_count = batches->input_count;
    options.drops_last = training->settings->drop_last; /* even where a short batch could be padded */
    HX_TRY(hx_dataset_open(training->settings->data, &options, &batches->data, error));
    batches->items = hx_dataset_samples(batches->data);
    batches->per_batch = (size_t)per_batch;
    return HX_OK;
}

static bool holds_images(cli_training *training) {
    hx_data_files files;
    return hx_data_files_find(&training->cli->arena, training->settings->data, &files, NULL) == HX_OK &&
           files.are_images;
}

static hx_status count_batches(cli_training *training, hx_error *error) {
    cli_batches *batches = &training->batches;
    const hx_batch *batch = hx_trainer_batch(training->trainer);
    bool is_short = batches->items.count % batches->per_batch, drops = training->settings->drop_last;
    bool fills = is_short && !drops && batch->kind == HX_BATCH_INDEPENDENT;
    batches->count = batches->items.count / batches->per_batch + fills;
    if (batches->count && (!is_short || fills || drops)) return HX_OK;
    hx_error_set(error, HX_BAD_INPUT, "%s holds %zu rows, and each batch takes %zu", training->settings->data,
                 batches->items.count, batches->per_batch);
    if (!drops) hx_explain_whole_calls(&(hx_dataset_options){.batch = batch, .may_drop = batches->count > 0}, error);
    return HX_BAD_INPUT;
}

hx_status cli_batches_open(cli_training *training, hx_error *error) {
    cli_batches *batches = &training->batches;
    hx_arena *arena = &training->cli->arena;
    const hx_batch *batch = hx_trainer_batch(training->trainer);
    while (hx_trainer_input(training->trainer, batches->input_count)) batches->input_count++;
    batches->shuffles = !training->settings->no_shuffle && !batch->carries_state;
    batches->inputs = HX_NEW(arena, hx_input, batches->input_count);
    batches->buffers = HX_NEW(arena, void *, batches->input_count);
    batches->item_buffers = HX_NEW(arena, void *, batches->input_count);
    if (!batches->inputs || !batches->buffers || !batches->item_buffers) return hx_fail_memory(error);
    for (size_t i = 0; i < batches->input_count; i++) {
        size_t bytes = hx_trainer_input(training->trainer, i)->bytes;
        if (!(batches->buffers[i] = hx_arena_alloc(arena, 1, bytes))) return hx_fail_memory(error);
        batches->inputs[i] = (hx_input){batches->buffers[i], bytes};
    }
    hx_status status = has_only_rows(training) ? open_items(training, batch->rows, error) : HX_BAD_INPUT;
    if (status == HX_BAD_INPUT && !(has_only_rows(training) && holds_images(training)))
        status = open_items(training, 1, error); /* the data may be a stack of batches */
    return status == HX_OK ? count_batches(training, error) : status;
}

/* Copies the item that was just read into one row of the batch. */
static void place_row(cli_training *training, size_t row) {
    cli_batches *batches = &training->batches;
    const hx_batch_axis *axes = hx_trainer_batch(training->trainer)->inputs;
    for (size_t i = 0; i < batches->input_count; i++) {
        size_t pieces = (size_t)axes[i].outer, bytes = batches->inputs[i].bytes / batches->per_batch / pieces;
        for (size_t piece = 0; axes[i].axis >= 0 && piece < pieces; piece++)
            memcpy((char *)batches->buffers[i] + (piece * batches->per_batch + row) * bytes,
                   (const char *)batches->item_buffers[i] + piece * bytes, bytes);
    }
}

hx_status cli_batches_read(cli_training *training, size_t epoch, size_t batch, int64_t *out_rows, hx_error *error) {
    cli_batches *batches = &training->batches;
    size_t count = batches->items.count, first = batch * batches->per_batch;
    uint64_t key = hx_hash(&(uint64_t){epoch}, sizeof(uint64_t), (uint64_t)training->settings->seed);
    hx_sample_info info = {0};
    for (size_t row = 0; row < batches->per_batch; row++) {
        size_t index = (first + row) % count;
        if (batches->shuffles) index = shuffled(index, count, key);
        HX_TRY(batches->items.read(batches->items.user, index, batches->item_buffers, &info, error));
        if (batches->per_batch > 1) place_row(training, row);
    }
    cli_augment(training, hx_hash(&(uint64_t){batch}, sizeof(uint64_t), ~key));
    *out_rows = count - first < batches->per_batch ? (int64_t)(count - first) : info.rows;
    return HX_OK;
}
