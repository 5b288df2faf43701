#include "data/export.h"

#include <stdio.h>
#include <string.h>

#include "data/data_files.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "formats/tensor_file.h"

typedef struct exporter {
    const hx_host *host;
    hx_dataset *dataset; /* may be NULL */
    hx_samples samples;
    const hx_method_info *method;
    void **buffers;         /* one for each input */
    hx_saved_tensor *saved; /* one for each input that the model uses */
    hx_sequence sequence;   /* the one being written */
} exporter;

static bool is_used(const hx_tensor_info *input) { return !(input->flags & HX_TENSOR_UNUSED); }

/* The number is padded with zeros, so that the files sort by name in the right order. */
static hx_status begin_file(const hx_host *host, hx_output_file *file, const char *folder, size_t number,
                            hx_saved_tensor *saved, size_t count, hx_metadata metadata, hx_error *error) {
    char path[HX_MAX_PATH + 32];
    snprintf(path, sizeof path, "%s/%012zu.safetensors", folder, number);
    HX_TRY(hx_output_open(file, path, error));
    return hx_safetensors_write_header(host, file, saved, count, metadata, error);
}

static hx_status end_file(hx_output_file *file, hx_status status, hx_error *error) {
    if (status == HX_OK) return hx_output_commit(file, error);
    hx_output_discard(file);
    return status;
}

/* Appends each call to the file's tensors. The padding of a short last call would not fit in them, and is cut off. */
static hx_status write_calls(exporter *e, size_t first, size_t count, hx_output_file *file, hx_error *error) {
    for (size_t call = 0; call < count; call++) {
        HX_TRY(hx_progress(e->host, "Converting the data", first + call, e->samples.count, error));
        HX_TRY(e->samples.read(e->samples.user, first + call, e->buffers, &(hx_sample_info){0}, error));
        hx_saved_tensor *saved = e->saved;
        for (size_t i = 0; i < e->method->input_count; i++) {
            const hx_tensor_info *input = e->method->inputs[i];
            if (!is_used(input)) continue;
            size_t pieces = (size_t)e->sequence.inputs[i].pieces, saved_bytes = hx_type_bytes(&saved->type);
            size_t bytes_left = saved_bytes - HX_MIN(call * input->bytes, saved_bytes);
            hx_safetensors_append_pieces(file, saved++, e->buffers[i], input->bytes, pieces,
                                         HX_MIN(input->bytes, bytes_left) / pieces);
        }
    }
    return HX_OK;
}

/* Does what hx_dataset_sequence does, for samples that do not come from a data set. */
static hx_status stack_sequence(exporter *e, size_t first, hx_error *error) {
    hx_sequence *sequence = &e->sequence;
    for (sequence->calls = 1; first + sequence->calls < e->samples.count; sequence->calls++) {
        hx_sample_info info = {0};
        HX_TRY(e->samples.read(e->samples.user, first + sequence->calls, e->buffers, &info, error));
        if (info.starts_sequence) break;
    }
    for (size_t i = 0; i < e->method->input_count; i++) {
        const hx_tensor_info *input = e->method->inputs[i];
        if (input->rank == HX_MAX_RANK)
            return hx_fail(error, HX_UNSUPPORTED, "'%s' has too many axes to stack", input->name);
        sequence->inputs[i] = (hx_sequence_input){{input->rank + 1, {(int64_t)sequence->calls}}, 1};
        memcpy(sequence->inputs[i].shape.dims + 1, input->dims, (size_t)input->rank * sizeof *input->dims);
    }
    return HX_OK;
}

static hx_status write_sequence(exporter *e, const char *folder, size_t first, hx_error *error) {
    HX_TRY(e->dataset ? hx_dataset_sequence(e->dataset, first, &e->sequence, error) : stack_sequence(e, first, error));
    size_t saved_count = 0;
    for (size_t i = 0; i < e->method->input_count; i++) {
        const hx_tensor_info *input = e->method->inputs[i];
        if (is_used(input))
            e->saved[saved_count++] = (hx_saved_tensor){input->name, {input->dtype, e->sequence.inputs[i].shape}};
    }
    hx_buffer paths = {.host = e->host};
    hx_json_open(&paths, NULL, '[');
    for (size_t i = 0; i < e->sequence.source_count; i++) hx_json_add_text(&paths, NULL, e->sequence.sources[i].path);
    hx_json_close(&paths, "]");
    hx_metadata metadata = {.staged_from = paths.data};
    hx_output_file file;
    hx_status status = paths.failed ? hx_fail_memory(error)
                                    : begin_file(e->host, &file, folder, first, e->saved, saved_count, metadata, error);
    hx_buffer_free(&paths);
    HX_TRY(status);
    return end_file(&file, write_calls(e, first, e->sequence.calls, &file, error), error);
}

static hx_status write_sequences(exporter *e, hx_arena *arena, const char *folder, hx_error *error) {
    size_t input_count = e->method->input_count;
    e->buffers = HX_NEW(arena, void *, input_count);
    e->sequence.inputs = HX_NEW(arena, hx_sequence_input, input_count);
    e->saved = HX_NEW(arena, hx_saved_tensor, input_count);
    if (!e->buffers || !e->sequence.inputs || !e->saved) return hx_fail_memory(error);
    for (size_t i = 0; i < input_count; i++)
        if (!(e->buffers[i] = HX_NEW(arena, char, e->method->inputs[i]->bytes))) return hx_fail_memory(error);
    for (size_t first = 0; first < e->samples.count; first += e->sequence.calls)
        HX_TRY(write_sequence(e, folder, first, error));
    return HX_OK;
}

static hx_status export_calls(exporter e, const char *folder, hx_error *error) {
    hx_arena arena = {.host = e.host};
    hx_status status = write_sequences(&e, &arena, folder, error);
    hx_arena_free(&arena);
    return status;
}

hx_status hx_dataset_export(const hx_host *host, hx_dataset *dataset, const hx_method_info *method, const char *folder,
                            hx_error *error) {
    return export_calls((exporter){host, dataset, hx_dataset_samples(dataset), method}, folder, error);
}

hx_status hx_samples_export(const hx_host *host, const hx_samples *samples, const hx_method_info *method,
                            const char *folder, hx_error *error) {
    return export_calls((exporter){host, NULL, *samples, method}, folder, error);
}

static hx_status copy_tensors(hx_tensor_file *source, hx_output_file *file, hx_saved_tensor *saved, hx_error *error) {
    enum { CHUNK_ELEMENTS = 1 << 18 };
    void *chunk = HX_NEW(&source->arena, double, CHUNK_ELEMENTS);
    if (!chunk) return hx_fail_memory(error);
    for (size_t i = 0; i < source->tensors.count; i++) {
        const hx_stored_tensor *tensor = &source->tensors.items[i];
        if (tensor->unreadable) continue;
        size_t count = (size_t)hx_shape_count(&saved->type.shape);
        for (size_t first = 0; first < count; first += CHUNK_ELEMENTS) {
            size_t length = HX_MIN(count - first, CHUNK_ELEMENTS);
            HX_TRY(hx_progress(source->arena.host, "Converting the data", 0, 0, error));
            HX_TRY(hx_stored_read(tensor, first, length, saved->type.dtype, chunk, error));
            hx_safetensors_append(file, saved, chunk, length * hx_dtype_size(saved->type.dtype));
            hx_tensor_file_page_out(source);
        }
        saved++;
    }
    return HX_OK;
}

static hx_status copy_file(hx_tensor_file *source, const char *folder, size_t number, hx_error *error) {
    hx_saved_tensor *saved = HX_NEW(&source->arena, hx_saved_tensor, source->tensors.count);
    if (!saved) return hx_fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < source->tensors.count; i++) {
        const hx_stored_tensor *tensor = &source->tensors.items[i];
        hx_type type = {tensor->is_unsigned ? HX_I64 : tensor->type.dtype, tensor->type.shape};
        if (!tensor->unreadable) saved[count++] = (hx_saved_tensor){tensor->name, type};
    }
    hx_output_file file;
    HX_TRY(begin_file(source->arena.host, &file, folder, number, saved, count, (hx_metadata){0}, error));
    return end_file(&file, copy_tensors(source, &file, saved, error), error);
}

hx_status hx_tensor_files_export(const hx_host *host, const hx_data_formats *formats, const char *path,
                                 const char *folder, hx_error *error) {
    hx_arena arena = {.host = host};
    hx_data_files files;
    hx_status status = hx_data_files_find(&arena, path, &files, error);
    for (size_t i = 0; status == HX_OK && i < files.paths.count; i++) {
        hx_tensor_file source;
        status = hx_tensor_file_open(host, formats, files.paths.items[i], &source, error);
        if (status == HX_OK) status = copy_file(&source, folder, i, error);
        hx_tensor_file_close(&source);
    }
    hx_arena_free(&arena);
    return status;
}
