#include "base/hash.h"
#include "cli/train/training.h"

/* A permutation that needs no table: a Feistel network, applied again until it lands inside the range. */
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

static hx_status open_items(cli_training *training, size_t per_batch, hx_error *error) {
    cli_batches *batches = &training->batches;
    cli_context *cli = training->cli;
    hx_tensor_info *items = HX_NEW(&cli->arena, hx_tensor_info, batches->input_count);
    const hx_tensor_info **listed = HX_NEW(&cli->arena, const hx_tensor_info *, batches->input_count);
    if (!items || !listed) return hx_fail_memory(error);
    for (size_t i = 0; i < batches->input_count; i++) {
        items[i] = *hx_trainer_input(training->trainer, i);
        items[i].dims[0] /= (int64_t)per_batch;
        items[i].bytes /= per_batch;
        listed[i] = &items[i];
    }
    if (training->settings->target && hx_trainer_loss(training->trainer) != HX_LOSS_MODEL)
        items[batches->input_count - 1].name = training->settings->target;
    hx_dataset_options options = {&cli->host, cli->program->formats, listed, batches->input_count};
    HX_TRY(hx_dataset_open(training->settings->data, &options, &batches->data, error));
    batches->items = hx_dataset_samples(batches->data);
    batches->per_batch = per_batch;
    batches->count = (batches->items.count + per_batch - 1) / per_batch;
    return HX_OK;
}

hx_status cli_batches_open(cli_training *training, hx_error *error) {
    cli_batches *batches = &training->batches;
    hx_arena *arena = &training->cli->arena;
    int64_t rows = 0;
    for (const hx_tensor_info *input; (input = hx_trainer_input(training->trainer, batches->input_count));
         batches->input_count++)
        rows = input->rank && (batches->input_count == 0 || input->dims[0] == rows) ? input->dims[0] : 0;
    batches->inputs = HX_NEW(arena, hx_input, batches->input_count);
    batches->buffers = HX_NEW(arena, void *, batches->input_count);
    batches->item_buffers = HX_NEW(arena, void *, batches->input_count);
    if (!batches->inputs || !batches->buffers || !batches->item_buffers) return hx_fail_memory(error);
    for (size_t i = 0; i < batches->input_count; i++) {
        size_t bytes = hx_trainer_input(training->trainer, i)->bytes;
        if (!(batches->buffers[i] = hx_arena_alloc(arena, 1, bytes))) return hx_fail_memory(error);
        batches->inputs[i] = (hx_input){batches->buffers[i], bytes};
    }
    hx_status status = rows > 1 ? open_items(training, (size_t)rows, error) : HX_BAD_INPUT;
    return status == HX_BAD_INPUT ? open_items(training, 1, error) : status;
}

hx_status cli_batches_read(cli_training *training, size_t epoch, size_t batch, int64_t *out_rows, hx_error *error) {
    cli_batches *batches = &training->batches;
    size_t count = batches->items.count, first = batch * batches->per_batch;
    uint64_t key = hx_hash(&(uint64_t){epoch}, sizeof(uint64_t), (uint64_t)training->settings->seed);
    hx_sample_info info = {0};
    for (size_t row = 0; row < batches->per_batch; row++) {
        size_t index = (first + row) % count;
        for (size_t i = 0; i < batches->input_count; i++)
            batches->item_buffers[i] =
                (char *)batches->buffers[i] + row * (batches->inputs[i].bytes / batches->per_batch);
        if (!training->settings->no_shuffle) index = shuffled(index, count, key);
        HX_TRY(batches->items.read(batches->items.user, index, batches->item_buffers, &info, error));
    }
    *out_rows = count - first < batches->per_batch ? (int64_t)(count - first) : info.rows;
    return HX_OK;
}
