#include "data/dataset.h"

#include <math.h>
#include <string.h>

#include "data/batching.h"
#include "data/data_files.h"
#include "data/image_set.h"
#include "formats/formats.h"
#include "formats/json_tree.h"

enum { MAX_RESIDENT_BYTES = 4 << 20 };

struct hx_dataset {
    hx_arena arena;
    hx_dataset_options options;
    hx_batch batch;
    hx_data_files files;
    hx_dataset_layout layout;
    size_t call_count;
    HX_LIST(hx_data_source) sources;

    hx_image_set images;

    size_t *first_calls; /* the index of each tensor file's first call, followed by the total number of calls */
    /* Only one tensor file is open at a time. None is open while `file.mapping` is NULL. */
    hx_tensor_file file;
    size_t file_index, resident_bytes;
    hx_matched_tensor *tensors;
    hx_batching batching;
};

static hx_status open_file(hx_dataset *d, size_t index, hx_error *error) {
    const hx_dataset_options *options = &d->options;
    const char *path = d->files.paths.items[index];
    hx_tensor_file_close(&d->file);
    d->file_index = index;
    HX_TRY(hx_tensor_file_open(options->host, options->formats, path, &d->file, error));
    hx_status status = hx_batching_match(&d->file, options, d->tensors, &d->batching, error);
    if (status != HX_OK) {
        hx_error_prefix(error, "%s", path);
        hx_tensor_file_close(&d->file);
    }
    return status;
}

/* Refuses uint8 data for a float image input: such pixels lack the scaling and normalization that the model expects.
 * For other float inputs, uint8 data only gets a warning. A quantized input takes only its own dtype. */
static hx_status check_dtypes(const hx_dataset *d, hx_error *error) {
    const char *path = d->files.paths.items[d->file_index];
    for (size_t i = 0; i < d->options.input_count; i++) {
        const hx_tensor_info *input = d->options.inputs[i];
        const hx_stored_tensor *tensor = d->tensors[i].tensor;
        if (tensor && input->scale != 0 && tensor->type.dtype != input->dtype)
            return hx_fail(error, HX_BAD_INPUT,
                           "%s: input '%s' holds %s, but the program takes it quantized. Give %s values of "
                           "round(x / %.9g) + %d, or give the images themselves",
                           path, input->name, hx_dtype_name(tensor->type.dtype), hx_dtype_name(input->dtype),
                           (double)input->scale, (int)input->zero_point);
        if (!tensor || tensor->type.dtype != HX_U8 || !hx_dtype_is_float(input->dtype)) continue;
        if (hx_channel_axis(input) >= 0)
            return hx_fail(
                error, HX_BAD_INPUT,
                "%s: input '%s' holds uint8 pixels, but the model takes %s. Scale them as the model expects, "
                "or give the images themselves, or compile with --frame-input",
                path, input->name, hx_dtype_name(input->dtype));
        if (d->file_index == 0)
            hx_log(d->options.host, HX_LOG_WARNING, "%s: input '%s' is uint8, and becomes %s without any scaling", path,
                   input->name, hx_dtype_name(input->dtype));
    }
    return HX_OK;
}

static bool add_source(hx_dataset *d, size_t file, int64_t rows) {
    const char *path = d->files.paths.items[file] + d->files.folder_length;
    return !d->files.folder_length || HX_PUSH(&d->arena, &d->sources, (hx_data_source){path, rows});
}

/* Records where the open file's rows came from. A file that was converted for a device lists its original files in its
 * metadata: either one tensor file, or several images. */
static bool add_open_source(hx_dataset *d) {
    int64_t rows = d->batch.rows ? d->batching.rows : d->batching.calls;
    const char *paths = d->file.metadata.staged_from;
    if (!paths) return add_source(d, d->file_index, rows);
    const hx_json *list;
    if (hx_json_parse(&d->arena, paths, strlen(paths), &list, NULL) == HX_NO_MEMORY) return false;
    for (size_t i = 0; i < hx_json_length(list); i++) {
        hx_data_source source = {hx_json_text(&list->items[i]), list->count == 1 ? rows : 1};
        if (!HX_PUSH(&d->arena, &d->sources, source)) return false;
    }
    return true;
}

static hx_status index_tensor_files(hx_dataset *d, hx_error *error) {
    size_t file_count = d->files.paths.count;
    d->first_calls = HX_NEW(&d->arena, size_t, file_count + 1);
    if (!d->first_calls) return hx_fail_memory(error);

    hx_packing packing = HX_PACKED_EXACT;
    int64_t rows = 0, longest = 0;
    for (size_t i = 0; i < file_count; i++) {
        HX_TRY(hx_progress(d->options.host, "Reading data", i, file_count, error));
        HX_TRY(open_file(d, i, error));
        HX_TRY(check_dtypes(d, error));
        packing = HX_MAX(packing, d->batching.packing);
        d->first_calls[i + 1] = d->call_count += (size_t)d->batching.calls;
        rows += d->batching.rows;
        longest = HX_MAX(longest, d->batching.length);
        if (!add_open_source(d)) return hx_fail_memory(error);
    }
    bool is_stacked = packing == HX_PACKED_STACKED;
    d->layout = (hx_dataset_layout){packing == HX_PACKED_EXACT, is_stacked, is_stacked ? 0 : rows, longest};
    for (size_t i = 0; is_stacked && d->batch.rows && i < d->sources.count; i++)
        d->sources.items[i].rows = hx_ceil_div(d->sources.items[i].rows, d->batch.rows);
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

/* How many contiguous pieces of the tensor make up one call. For data of [time, batch, features], there is one piece
 * for each time step. */
static size_t piece_count(const hx_dataset *d, size_t input) {
    return d->tensors[input].batching.packing == HX_PACKED_BATCHED ? (size_t)d->batch.inputs[input].outer : 1;
}

static hx_status read_piece(const hx_dataset *d, const hx_matched_tensor *matched, size_t first, size_t count,
                            const hx_tensor_info *input, void *out, hx_error *error) {
    hx_dtype dtype = input->dtype;
    HX_TRY(matched->if_short.stored ? hx_read_short_tensor(&matched->if_short, input, first, count, out, error)
                                    : hx_stored_read(matched->tensor, first, count, dtype, out, error));
    for (size_t i = 0; d->options.refuse_nan && hx_dtype_is_float(dtype) && i < count; i++)
        if (isnan(hx_load_real(dtype, out, i)))
            return hx_fail(error, HX_BAD_INPUT, "element %zu is NaN, from which no range can be measured", first + i);
    return HX_OK;
}

static hx_status read_tensor(hx_dataset *d, size_t input_index, size_t call, char *out, hx_error *error) {
    const hx_tensor_info *input = d->options.inputs[input_index];
    const hx_matched_tensor *matched = &d->tensors[input_index];
    size_t pieces = piece_count(d, input_index), width = hx_dtype_size(input->dtype);
    size_t piece_bytes = input->bytes / pieces,
           stored_count = (size_t)hx_shape_count(&matched->tensor->type.shape) / pieces;
    size_t first = matched->batching.packing == HX_PACKED_EXACT ? 0 : call * (piece_bytes / width);
    size_t count = HX_MIN(piece_bytes / width, stored_count - first);
    for (size_t piece = 0; piece < pieces; piece++, out += piece_bytes) {
        HX_TRY(read_piece(d, matched, piece * stored_count + first, count, input, out, error));
        hx_repeat_to_fill(out, count * width, piece_bytes);
    }
    d->resident_bytes += input->bytes;
    return HX_OK;
}

static hx_status read_from_tensor_file(hx_dataset *d, size_t call, void *const *buffers, hx_sample_info *info,
                                       hx_error *error) {
    HX_TRY(seek_file(d, call, error));
    size_t index = d->file_index, first_call = d->first_calls[index];
    for (size_t i = 0; i < d->options.input_count; i++) {
        const hx_tensor_info *input = d->options.inputs[i];
        if (!d->tensors[i].tensor) continue;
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
    bool ends_batches = call + 1 == d->first_calls[index + 1] && d->batch.rows;
    *info = (hx_sample_info){call == first_call, ends_batches ? d->batching.rows % d->batch.rows : 0};
    return HX_OK;
}

static hx_status index_images(hx_dataset *d, hx_error *error) {
    const hx_image_set *images = &d->images;
    HX_TRY(hx_image_set_open(&d->options, &d->files, &d->images, error));
    d->call_count = (images->count + images->per_call - 1) / images->per_call;
    d->layout = (hx_dataset_layout){.stacked = d->options.inputs[images->input]->rank < 4 && images->count > 1,
                                    .total_rows = images->is_batch ? (int64_t)images->count : 0};
    for (size_t i = 0; i < images->count; i++)
        if (!add_source(d, i, 1)) return hx_fail_memory(error);
    return HX_OK;
}

static hx_status read_from_images(hx_dataset *d, size_t call, void *const *buffers, hx_sample_info *info,
                                  hx_error *error) {
    *info = (hx_sample_info){true, (int64_t)(hx_images_in_call(&d->images, call) % d->images.per_call)};
    return hx_image_set_read(&d->images, call, buffers, error);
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
    d->tensors = HX_NEW(&d->arena, hx_matched_tensor, d->options.input_count);
    if (!copies || !d->tensors) return hx_fail_memory(error);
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

static hx_status copy_batch(hx_dataset *d, hx_error *error) {
    const hx_batch *given = d->options.batch;
    d->batch = given ? *given : (hx_batch){.reason = ""};
    d->batch.inputs = HX_NEW(&d->arena, hx_batch_axis, d->options.input_count);
    d->batch.outputs = NULL;
    d->batch.reason = hx_arena_printf(&d->arena, "%s", d->batch.reason);
    if (!d->batch.inputs || !d->batch.reason) return hx_fail_memory(error);
    for (size_t i = 0; i < d->options.input_count; i++)
        d->batch.inputs[i] = given ? given->inputs[i] : (hx_batch_axis){-1, 1};
    d->options.batch = &d->batch;
    return HX_OK;
}

static bool could_feed_model(hx_dataset *d, const char *other) {
    const hx_dataset_options *options = &d->options;
    if (!d->files.are_images) return hx_takes_images(options);
    hx_tensor_file file;
    bool fits = hx_tensor_file_open(options->host, options->formats, other, &file, NULL) == HX_OK &&
                hx_batching_match(&file, options, d->tensors, &d->batching, NULL) == HX_OK;
    hx_tensor_file_close(&file);
    return fits;
}

/* Skips the rarer kind of file in a mixed folder, such as labels beside images. If such a file could itself be an
 * input, that is an error, so that data is never silently ignored. */
static hx_status leave_out_others(hx_dataset *d, hx_error *error) {
    const hx_path_list *others = &d->files.others;
    const char *kind = d->files.are_images ? "images" : "tensor files";
    for (size_t i = 0; i < others->count; i++)
        if (could_feed_model(d, others->items[i]))
            return hx_fail(
                error, HX_BAD_INPUT,
                "%s could be data, but the folder holds mostly %s: keep images and tensor files in separate folders",
                others->items[i], kind);
    if (others->count)
        hx_log(d->options.host, HX_LOG_WARNING, "%s is left out%s: it fits no input, and the folder holds mostly %s",
               others->items[0], others->count > 1 ? ", with others of its kind" : "", kind);
    return HX_OK;
}

static hx_status build_index(hx_dataset *d, const char *path, hx_error *error) {
    HX_TRY(copy_inputs(d, error));
    HX_TRY(copy_batch(d, error));
    HX_TRY(hx_data_files_find(&d->arena, path, &d->files, error));
    HX_TRY(leave_out_others(d, error));
    return (d->files.are_images ? index_images : index_tensor_files)(d, error);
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
    hx_image_set_close(&dataset->images);
    hx_arena_free(&dataset->arena);
    hx_free(dataset->options.host, dataset);
}

hx_samples hx_dataset_samples(hx_dataset *dataset) {
    return (hx_samples){.size = sizeof(hx_samples), .user = dataset, .count = dataset->call_count, .read = read_call};
}

hx_dataset_layout hx_dataset_describe(const hx_dataset *dataset) { return dataset->layout; }

const hx_data_source *hx_dataset_sources(const hx_dataset *dataset, size_t *out_count) {
    *out_count = dataset->sources.count;
    return dataset->sources.items;
}

static void set_sources(const hx_dataset *d, size_t first_file, size_t count, hx_sequence *out) {
    out->source_count = d->sources.count == (d->files.are_images ? d->images.count : d->files.paths.count) ? count : 0;
    out->sources = out->source_count ? d->sources.items + first_file : NULL;
}

static void describe_images(const hx_dataset *d, size_t call, hx_sequence *out) {
    const hx_image_set *images = &d->images;
    size_t count = hx_images_in_call(images, call);
    hx_shape shape = hx_info_type(d->options.inputs[images->input]).shape;
    if (shape.rank == 4) shape.dims[0] = (int64_t)count;
    if (d->layout.stacked) shape = HX_SHAPE(1, shape.dims[0], shape.dims[1], shape.dims[2]);
    out->inputs[images->input] = (hx_sequence_input){shape, 1};
    if (images->labels) out->inputs[images->label_input] = (hx_sequence_input){HX_SHAPE((int64_t)count), 1};
    out->calls = 1;
    set_sources(d, call * images->per_call, count, out);
}

hx_status hx_dataset_sequence(hx_dataset *dataset, size_t first_call, hx_sequence *out, hx_error *error) {
    if (dataset->files.are_images) {
        describe_images(dataset, first_call, out);
        return HX_OK;
    }
    HX_TRY(seek_file(dataset, first_call, error));
    for (size_t i = 0; i < dataset->options.input_count; i++) {
        const hx_stored_tensor *tensor = dataset->tensors[i].tensor;
        if (tensor) out->inputs[i] = (hx_sequence_input){tensor->type.shape, (int64_t)piece_count(dataset, i)};
    }
    out->calls = (size_t)dataset->batching.calls;
    set_sources(dataset, dataset->file_index, 1, out);
    return HX_OK;
}
