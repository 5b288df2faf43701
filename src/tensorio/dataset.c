#include "tensorio/dataset.h"

#include <math.h>
#include <string.h>

#include "base/file.h"
#include "tensorio/batching.h"
#include "tensorio/data_files.h"
#include "tensorio/formats.h"

enum { MAX_RESIDENT_BYTES = 4 << 20 };

struct hx_dataset {
    hx_arena arena;
    hx_dataset_options options;
    hx_image_options images;
    hx_data_files files;
    hx_dataset_layout layout;
    size_t call_count;

    size_t image_input;
    int64_t image_batch;

    size_t *first_calls; /* of each tensor file, and then the number of calls */
    /* The one tensor file that is open, if it has a mapping. */
    hx_tensor_file file;
    size_t file_index, resident_bytes;
    const hx_stored_tensor **tensors;
    hx_batching batching;
};

/* Pads a short batch with its own rows, which leaves the range of its values as it is. */
static void repeat_to_fill(uint8_t *data, size_t filled, size_t size) {
    for (size_t at = filled; at < size; at += filled) memcpy(data + at, data, HX_MIN(filled, size - at));
}

static hx_status open_file(hx_dataset *d, size_t index, hx_error *error) {
    const hx_dataset_options *options = &d->options;
    const char *path = d->files.paths.items[index];
    hx_tensor_file_close(&d->file);
    d->file_index = index;
    HX_TRY(hx_tensor_file_open(options->host, options->formats, path, &d->file, error));
    hx_status status =
        hx_batching_match(&d->file, options->inputs, options->input_count, d->tensors, &d->batching, error);
    if (status != HX_OK) {
        hx_error_prefix(error, "%s", path);
        hx_tensor_file_close(&d->file);
    }
    return status;
}

static void warn_of_unscaled_pixels(const hx_dataset *d) {
    for (size_t i = 0; i < d->options.input_count; i++) {
        const hx_tensor_info *input = d->options.inputs[i];
        if (d->tensors[i] && d->tensors[i]->type.dtype == HX_U8 && hx_dtype_is_float(input->dtype))
            hx_log(d->options.host, HX_LOG_WARNING, "%s: input '%s' is uint8, and becomes %s without any scaling",
                   d->files.paths.items[d->file_index], input->name, hx_dtype_name(input->dtype));
    }
}

static hx_status index_tensor_files(hx_dataset *d, hx_error *error) {
    size_t file_count = d->files.paths.count;
    d->first_calls = HX_NEW(&d->arena, size_t, file_count + 1);
    d->tensors = HX_NEW(&d->arena, const hx_stored_tensor *, d->options.input_count);
    if (!d->first_calls || !d->tensors) return hx_fail_memory(error);

    bool packings[HX_PACKED_STACKED + 1] = {false};
    int64_t missing_rows = 0;
    for (size_t i = 0; i < file_count; i++) {
        HX_TRY(hx_progress(d->options.host, "Reading data", i, file_count, error));
        HX_TRY(open_file(d, i, error));
        if (i == 0) warn_of_unscaled_pixels(d);
        packings[d->batching.packing] = true;
        d->first_calls[i + 1] = d->call_count += (size_t)d->batching.calls;
        d->layout.batch = HX_MAX(d->layout.batch, d->batching.batch);
        missing_rows += d->batching.batch - d->batching.last_rows;
    }
    d->layout.exact = !packings[HX_PACKED_JOINED] && !packings[HX_PACKED_STACKED];
    d->layout.stacked = !packings[HX_PACKED_JOINED] && packings[HX_PACKED_STACKED];
    d->layout.total_rows = (int64_t)d->call_count * d->layout.batch - missing_rows;
    return HX_OK;
}

static size_t file_of_call(const hx_dataset *d, size_t call) {
    size_t low = 0, high = d->files.paths.count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(d->first_calls[middle] <= call ? &low : &high) = middle;
    }
    return low;
}

/* Opens the file that holds a call, unless it is open. */
static hx_status seek_file(hx_dataset *d, size_t call, hx_error *error) {
    size_t index = file_of_call(d, call);
    if (!d->file.mapping || index != d->file_index) HX_TRY(open_file(d, index, error));
    if (d->first_calls[index] + (size_t)d->batching.calls == d->first_calls[index + 1]) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT, "%s: the file changed while it was in use", d->files.paths.items[index]);
}

static hx_status read_tensor(hx_dataset *d, size_t input_index, size_t call, void *out, hx_error *error) {
    const hx_tensor_info *input = d->options.inputs[input_index];
    const hx_stored_tensor *tensor = d->tensors[input_index];
    size_t width = hx_dtype_size(input->dtype), per_call = input->bytes / width, first = call * per_call;
    size_t count = HX_MIN(per_call, (size_t)hx_shape_count(&tensor->type.shape) - first);
    HX_TRY(hx_stored_read(tensor, first, count, input->dtype, out, error));
    for (size_t i = 0; d->options.refuse_nan && hx_dtype_is_float(input->dtype) && i < count; i++)
        if (isnan(hx_load_real(input->dtype, out, i)))
            return hx_fail(error, HX_BAD_INPUT, "element %zu is NaN, from which no range can be measured", first + i);
    repeat_to_fill(out, count * width, input->bytes);
    d->resident_bytes += input->bytes;
    return HX_OK;
}

static hx_status read_from_tensor_file(hx_dataset *d, size_t call, void *const *buffers, hx_sample_info *info,
                                       hx_error *error) {
    HX_TRY(seek_file(d, call, error));
    size_t index = d->file_index, first_call = d->first_calls[index];
    for (size_t i = 0; i < d->options.input_count; i++) {
        const hx_tensor_info *input = d->options.inputs[i];
        if (!d->tensors[i]) continue;
        hx_status status = read_tensor(d, i, call - first_call, buffers[i], error);
        if (status != HX_OK) {
            hx_error_prefix(error, "%s: input '%s'", d->files.paths.items[index], input->name);
            return status;
        }
    }
    if (d->resident_bytes > MAX_RESIDENT_BYTES) {
        hx_tensor_file_page_out(&d->file);
        d->resident_bytes = 0;
    }
    *info = (hx_sample_info){call == first_call, call + 1 == d->first_calls[index + 1] ? d->batching.last_rows : 0};
    return HX_OK;
}

static hx_status index_images(hx_dataset *d, hx_error *error) {
    const hx_dataset_options *options = &d->options;
    if (!options->formats->plan_images)
        return hx_fail(error, HX_UNSUPPORTED, "hexcast-run reads no images; save them as .safetensors");
    size_t used_count = 0;
    for (size_t i = 0; i < options->input_count; i++) {
        if (options->inputs[i]->flags & HX_TENSOR_UNUSED) continue;
        d->image_input = i;
        used_count++;
    }
    if (used_count != 1)
        return hx_fail(error, HX_BAD_INPUT,
                       "images can feed a model with one input, and this has %zu; save them all as .safetensors",
                       used_count);
    const hx_tensor_info *input = options->inputs[d->image_input];
    HX_TRY(options->formats->plan_images(input, &d->images, &d->image_batch, error));
    int64_t image_count = (int64_t)d->files.paths.count;
    d->call_count = (size_t)hx_ceil_div(image_count, d->image_batch);
    d->layout.stacked = input->rank < 4 && image_count > 1;
    if (image_count % d->image_batch)
        d->layout = (hx_dataset_layout){.batch = d->image_batch, .total_rows = image_count};
    return HX_OK;
}

static size_t images_in_call(const hx_dataset *d, size_t call) {
    return HX_MIN((size_t)d->image_batch, d->files.paths.count - call * (size_t)d->image_batch);
}

static hx_status read_from_images(hx_dataset *d, size_t call, void *const *buffers, hx_sample_info *info,
                                  hx_error *error) {
    const hx_tensor_info *input = d->options.inputs[d->image_input];
    size_t batch = (size_t)d->image_batch, first = call * batch, image_bytes = input->bytes / batch;
    size_t count = images_in_call(d, call);
    uint8_t *out = buffers[d->image_input];
    for (size_t i = 0; i < count; i++) {
        const char *path = d->files.paths.items[first + i];
        hx_blob *file;
        HX_TRY(hx_blob_map_file(d->options.host, path, &file, error));
        hx_status status = d->options.formats->read_image(file, input, &d->images, out + i * image_bytes, error);
        hx_blob_release(file);
        if (status != HX_OK) {
            hx_error_prefix(error, "%s", path);
            return status;
        }
    }
    repeat_to_fill(out, count * image_bytes, input->bytes);
    *info = (hx_sample_info){.starts_sequence = true, .rows = (int64_t)(count % batch)};
    return HX_OK;
}

static hx_status read_call(void *user, size_t call, void *const *buffers, hx_sample_info *out_info, hx_error *error) {
    hx_dataset *d = user;
    if (call >= d->call_count) return hx_fail(error, HX_BAD_ARGUMENT, "the data has no sample %zu", call);
    for (size_t i = 0; i < d->options.input_count; i++) {
        const hx_tensor_info *input = d->options.inputs[i];
        if (input->flags & HX_TENSOR_UNUSED && input->bytes) memset(buffers[i], 0, input->bytes);
    }
    hx_sample_info unwanted;
    return (d->files.are_images ? read_from_images : read_from_tensor_file)(d, call, buffers,
                                                                            out_info ? out_info : &unwanted, error);
}

static hx_status copy_inputs(hx_dataset *d, hx_error *error) {
    const hx_tensor_info **copies = HX_NEW(&d->arena, const hx_tensor_info *, d->options.input_count);
    if (!copies) return hx_fail_memory(error);
    for (size_t i = 0; i < d->options.input_count; i++) {
        const hx_tensor_info *input = d->options.inputs[i];
        hx_tensor_info *copy = hx_arena_copy(&d->arena, input, 1, sizeof *input);
        if (!copy || !(copy->name = hx_arena_printf(&d->arena, "%s", input->name))) return hx_fail_memory(error);
        if (input->alias && !(copy->alias = hx_arena_printf(&d->arena, "%s", input->alias)))
            return hx_fail_memory(error);
        copies[i] = copy;
    }
    d->options.inputs = copies;
    return HX_OK;
}

static hx_status build_index(hx_dataset *d, const char *path, hx_error *error) {
    HX_TRY(copy_inputs(d, error));
    HX_TRY(hx_options_copy(&d->images, sizeof d->images, d->options.images, error));
    HX_TRY(hx_data_files_find(&d->arena, path, &d->files, error));
    if (!d->files.are_images) return index_tensor_files(d, error);
    hx_status status = index_images(d, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    return status;
}

hx_status hx_dataset_open(const char *path, const hx_dataset_options *options, hx_dataset **out_dataset,
                          hx_error *error) {
    *out_dataset = NULL;
    hx_dataset *dataset = hx_alloc(options->host, 1, sizeof *dataset);
    if (!dataset) return hx_fail_memory(error);
    *dataset = (hx_dataset){.arena = {.host = options->host}, .options = *options};
    hx_status status = build_index(dataset, path, error);
    if (status == HX_OK)
        *out_dataset = dataset;
    else
        hx_dataset_close(dataset);
    return status;
}

void hx_dataset_close(hx_dataset *dataset) {
    if (!dataset) return;
    hx_tensor_file_close(&dataset->file);
    hx_arena_free(&dataset->arena);
    hx_free(dataset->options.host, dataset);
}

hx_samples hx_dataset_samples(hx_dataset *dataset) {
    return (hx_samples){.size = sizeof(hx_samples), .user = dataset, .count = dataset->call_count, .read = read_call};
}

hx_dataset_layout hx_dataset_describe(const hx_dataset *dataset) { return dataset->layout; }

bool hx_dataset_has_file(const hx_dataset *dataset, const char *path) {
    for (size_t i = 0; i < dataset->files.paths.count; i++)
        if (hx_is_same_file(path, dataset->files.paths.items[i])) return true;
    return false;
}

hx_status hx_dataset_sequence(hx_dataset *dataset, size_t first_call, hx_shape *out_shapes, size_t *out_calls,
                              hx_error *error) {
    if (dataset->files.are_images) {
        hx_shape shape = hx_info_type(dataset->options.inputs[dataset->image_input]).shape;
        if (shape.rank == 4) shape.dims[0] = (int64_t)images_in_call(dataset, first_call);
        if (dataset->layout.stacked) shape = HX_SHAPE(1, shape.dims[0], shape.dims[1], shape.dims[2]);
        out_shapes[dataset->image_input] = shape;
        *out_calls = 1;
        return HX_OK;
    }
    HX_TRY(seek_file(dataset, first_call, error));
    for (size_t i = 0; i < dataset->options.input_count; i++)
        if (dataset->tensors[i]) out_shapes[i] = dataset->tensors[i]->type.shape;
    *out_calls = (size_t)dataset->batching.calls;
    return HX_OK;
}
