#include "data/image_set.h"

#include <stdatomic.h>

#include "base/number.h"
#include "cpu/pool.h"
#include "data/batching.h"
#include "formats/image_input.h"
#include "hxp/image_recipe.h"

enum { IMAGES_PER_THREAD = 16 }; /* decoded between reports of progress */

static bool is_label(const hx_dataset_options *options, const hx_tensor_info *input) {
    return options->classes && (input->dtype == HX_I64 || input->dtype == HX_I32) && input->rank <= 1;
}

/* Finds the inputs for the images and for their labels, and counts the used inputs other than that for the labels. */
static size_t find_inputs(const hx_dataset_options *options, hx_image_set *set) {
    size_t count = 0;
    set->label_input = options->input_count;
    for (size_t i = options->input_count; i-- > 0;) {
        if (options->inputs[i]->flags & HX_TENSOR_UNUSED) continue;
        if (set->label_input == options->input_count && is_label(options, options->inputs[i])) {
            set->label_input = i;
        } else {
            set->input = i;
            count++;
        }
    }
    return count;
}

bool hx_takes_images(const hx_dataset_options *options) {
    hx_image_set set = {0};
    return find_inputs(options, &set) == 1 && hx_channel_axis(options->inputs[set.input]) >= 0;
}

static hx_status plan_images(hx_image_set *set, hx_error *error) {
    const hx_dataset_options *options = set->options;
    if (!options->formats->plan_images)
        return hx_fail(error, HX_UNSUPPORTED, "hexcast-run reads no images; save them as .safetensors");
    size_t used_count = find_inputs(options, set);
    if (used_count != 1)
        return hx_fail(error, HX_BAD_INPUT,
                       "images can feed a model with one input%s, and this has %zu; save them all as .safetensors",
                       options->classes ? " beside a label for each image" : "", used_count);
    const hx_tensor_info *input = options->inputs[set->input];
    int64_t per_call;
    HX_TRY(hx_image_recipe(options->program, options->images, hx_real_port_dtype(input), &set->recipe, error));
    HX_TRY(options->formats->plan_images(input, &set->recipe, &per_call, error));
    if (options->needs_normalization && input->dtype != HX_U8 && !set->recipe.channel_count)
        return hx_fail(error, HX_BAD_INPUT,
                       "a .pte does not say how its images are normalized: give --mean and --std, or --mean 0 for "
                       "plain values in 0..1");
    set->per_call = (size_t)per_call;
    set->is_batch =
        input->rank == 4 && options->batch->inputs[set->input].axis == 0 && options->batch->rows == per_call;
    if (options->drops_last && set->count > set->per_call) set->count -= set->count % set->per_call;
    if (set->count % set->per_call == 0 || (set->is_batch && options->batch->kind == HX_BATCH_INDEPENDENT))
        return HX_OK;
    hx_error_set(error, HX_BAD_INPUT, "each call takes %zu images, and the data has %zu", set->per_call, set->count);
    hx_explain_whole_calls(options, error);
    return HX_BAD_INPUT;
}

static hx_status find_labels(const hx_data_files *files, hx_image_set *set, hx_error *error) {
    const hx_tensor_info *input = set->options->inputs[set->label_input];
    if (input->bytes != set->per_call * hx_dtype_size(input->dtype))
        return hx_fail(error, HX_BAD_INPUT,
                       "'%s' does not hold one label for each image; save the data as .safetensors", input->name);
    return hx_label_by_folders(set->options->classes, files, &set->labels, error);
}

static size_t pixel_bytes(const hx_image_set *set) {
    return hx_frame_elements(hx_frame_of(set->options->inputs[set->input]));
}

static uint8_t *kept_pixels(const hx_image_set *set, size_t image) {
    return (uint8_t *)set->pixels->data + image * pixel_bytes(set);
}

static hx_status decode(const hx_image_set *set, size_t image, uint8_t *pixels, hx_error *error) {
    const hx_dataset_options *options = set->options;
    return options->formats->read_pixels(options->host, set->paths[image], options->inputs[set->input], &set->recipe,
                                         pixels, error);
}

typedef struct decoding {
    const hx_image_set *set;
    size_t first;
    atomic_bool *has_failed;
} decoding;

static void decode_range(const void *context, int thread, int64_t first, int64_t end) {
    (void)thread;
    const decoding *job = context;
    for (size_t image = job->first + (size_t)first; image < job->first + (size_t)end; image++)
        if (decode(job->set, image, kept_pixels(job->set, image), NULL) != HX_OK) *job->has_failed = true;
}

static hx_status decode_on(hx_cpu_pool *pool, const hx_image_set *set, hx_error *error) {
    size_t step = IMAGES_PER_THREAD * (size_t)hx_cpu_pool_threads(pool);
    for (size_t first = 0; first < set->count; first += step) {
        size_t count = HX_MIN(step, set->count - first);
        atomic_bool has_failed = false;
        HX_TRY(hx_progress(set->options->host, "Reading images", first, set->count, error));
        hx_cpu_pool_run(pool, decode_range, &(decoding){set, first, &has_failed}, (int64_t)count, 1);
        /* Decoding them again, in order, gives the first failure's message. */
        for (size_t image = first; has_failed && image < first + count; image++)
            HX_TRY(decode(set, image, kept_pixels(set, image), error));
        hx_blob_page_out(set->pixels, kept_pixels(set, first), count * pixel_bytes(set));
    }
    return HX_OK;
}

static hx_status decode_all(hx_image_set *set, hx_error *error) {
    const hx_host *host = set->options->host;
    if (!(set->pixels = hx_blob_create_pageable(host, set->count * pixel_bytes(set)))) return hx_fail_memory(error);
    hx_cpu_pool *pool;
    HX_TRY(hx_cpu_pool_create(host, set->options->threads, &pool, error));
    hx_status status = decode_on(pool, set, error);
    hx_cpu_pool_destroy(pool);
    return status;
}

hx_status hx_image_set_open(const hx_dataset_options *options, const hx_data_files *files, hx_image_set *set,
                            hx_error *error) {
    *set = (hx_image_set){options, files->paths.items, files->paths.count};
    hx_status status = plan_images(set, error);
    if (status == HX_OK && set->label_input < options->input_count) status = find_labels(files, set, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", files->given);
    return status == HX_OK && options->keeps_images ? decode_all(set, error) : status;
}

void hx_image_set_close(hx_image_set *set) { hx_blob_release(set->pixels); }

static hx_status read_image(const hx_image_set *set, size_t image, uint8_t *out, hx_error *error) {
    if (!set->pixels) HX_TRY(decode(set, image, out, error));
    const uint8_t *pixels = set->pixels ? kept_pixels(set, image) : out;
    hx_pixels_to_values(set->options->inputs[set->input], &set->recipe, pixels, out);
    if (set->pixels) hx_blob_page_out(set->pixels, pixels, pixel_bytes(set));
    return HX_OK;
}

hx_status hx_image_set_read(const hx_image_set *set, size_t call, void *const *buffers, hx_error *error) {
    const hx_tensor_info *input = set->options->inputs[set->input];
    size_t first = call * set->per_call, count = hx_images_in_call(set, call), bytes = input->bytes / set->per_call;
    uint8_t *out = buffers[set->input];
    for (size_t i = 0; i < count; i++) HX_TRY(read_image(set, first + i, out + i * bytes, error));
    hx_repeat_to_fill(out, count * bytes, input->bytes);
    if (!set->labels) return HX_OK;
    const hx_tensor_info *labels = set->options->inputs[set->label_input];
    for (size_t i = 0; i < count; i++)
        hx_store_real(labels->dtype, buffers[set->label_input], i, (double)set->labels[first + i]);
    hx_repeat_to_fill(buffers[set->label_input], count * hx_dtype_size(labels->dtype), labels->bytes);
    return HX_OK;
}
