#include "tensorio/export.h"

#include <stdio.h>

#include "base/arena.h"
#include "tensorio/safetensors.h"

typedef struct exporter {
    const hx_host *host;
    hx_dataset *dataset;
    const hx_method_info *method;
    void **buffers; /* these three have one entry for each input */
    hx_shape *shapes;
    hx_saved_tensor *saved; /* of the inputs that are used */
} exporter;

static bool is_used(const hx_tensor_info *input) { return !(input->flags & HX_TENSOR_UNUSED); }

/* A last call's padding is what goes beyond the tensor's size. */
static hx_status write_calls(exporter *e, size_t first, size_t count, hx_output_file *file, hx_error *error) {
    hx_samples samples = hx_dataset_samples(e->dataset);
    for (size_t call = 0; call < count; call++) {
        HX_TRY(hx_progress(e->host, "Converting the data", first + call, samples.count, error));
        HX_TRY(samples.read(samples.user, first + call, e->buffers, NULL, error));
        hx_saved_tensor *saved = e->saved;
        for (size_t i = 0; i < e->method->input_count; i++) {
            const hx_tensor_info *input = e->method->inputs[i];
            if (!is_used(input)) continue;
            size_t bytes_left = hx_type_bytes(&saved->type) - call * input->bytes;
            hx_safetensors_append(file, saved++, e->buffers[i], HX_MIN(input->bytes, bytes_left));
        }
    }
    return HX_OK;
}

static hx_status write_sequence(exporter *e, const char *folder, size_t first, size_t *out_calls, hx_error *error) {
    HX_TRY(hx_dataset_sequence(e->dataset, first, e->shapes, out_calls, error));
    size_t saved_count = 0;
    for (size_t i = 0; i < e->method->input_count; i++) {
        const hx_tensor_info *input = e->method->inputs[i];
        if (is_used(input)) e->saved[saved_count++] = (hx_saved_tensor){input->name, {input->dtype, e->shapes[i]}};
    }
    char path[HX_MAX_PATH + 32];
    snprintf(path, sizeof path, "%s/%012zu.safetensors", folder, first);
    hx_output_file file;
    HX_TRY(hx_safetensors_begin(e->host, &file, path, e->saved, saved_count, error));
    hx_status status = write_calls(e, first, *out_calls, &file, error);
    if (status == HX_OK) return hx_output_commit(&file, error);
    hx_output_discard(&file);
    return status;
}

static hx_status write_sequences(exporter *e, hx_arena *arena, const char *folder, hx_error *error) {
    size_t input_count = e->method->input_count;
    e->buffers = HX_NEW(arena, void *, input_count);
    e->shapes = HX_NEW(arena, hx_shape, input_count);
    e->saved = HX_NEW(arena, hx_saved_tensor, input_count);
    if (!e->buffers || !e->shapes || !e->saved) return hx_fail_memory(error);
    for (size_t i = 0; i < input_count; i++)
        if (!(e->buffers[i] = HX_NEW(arena, char, e->method->inputs[i]->bytes))) return hx_fail_memory(error);
    for (size_t first = 0, calls = 0; first < hx_dataset_samples(e->dataset).count; first += calls)
        HX_TRY(write_sequence(e, folder, first, &calls, error));
    return HX_OK;
}

hx_status hx_dataset_export(const hx_host *host, hx_dataset *dataset, const hx_method_info *method, const char *folder,
                            hx_error *error) {
    hx_arena arena = {.host = host};
    hx_status status = write_sequences(&(exporter){host, dataset, method}, &arena, folder, error);
    hx_arena_free(&arena);
    return status;
}
