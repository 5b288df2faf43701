#include "hxp/padding_note.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

static const char *note_key(hx_arena *arena, const hx_module *module, size_t method) {
    return hx_arena_printf(arena, "pad.%s", module->methods.items[method].name);
}

/* Reads a number and the space after it. If the text is malformed, sets *cursor to NULL. */
static uint64_t read_number(const char **cursor) {
    char *end = NULL;
    uint64_t number = *cursor ? strtoull(*cursor, &end, 10) : 0;
    *cursor = end && end != *cursor && *end == ' ' ? end + 1 : NULL;
    return number;
}

static uint32_t read_axes(const char **cursor, const hx_value *value, int64_t length) {
    uint64_t axes = read_number(cursor);
    if (axes >> hx_rank(value)) *cursor = NULL;
    for (int axis = 0; axis < hx_rank(value); axis++)
        if (axes >> axis & 1 && hx_dim(value, axis) != length) *cursor = NULL;
    return (uint32_t)axes;
}

hx_status hx_method_padding(hx_arena *arena, const hx_module *module, size_t method, const hx_padding **out,
                            hx_error *error) {
    const hx_graph *graph = module->methods.items[method].graph;
    const char *key = note_key(arena, module, method), *text = key ? hx_module_note(module, key) : NULL;
    *out = NULL;
    if (!text) return key ? HX_OK : hx_fail_memory(error);
    hx_padding *padding = HX_NEW(arena, hx_padding, 1);
    uint32_t *axes = HX_NEW(arena, uint32_t, graph->input_count + graph->output_count);
    double *values = HX_NEW(arena, double, graph->input_count);
    if (!padding || !axes || !values) return hx_fail_memory(error);

    int64_t length = (int64_t)read_number(&text);
    *padding = (hx_padding){length, (size_t)read_number(&text), axes, axes + graph->input_count, values};
    for (size_t i = 0; i < graph->input_count; i++) {
        axes[i] = read_axes(&text, graph->inputs[i], length);
        memcpy(&values[i], &(uint64_t){read_number(&text)}, sizeof *values);
        if (axes[i] & (axes[i] - 1)) text = NULL;
    }
    for (size_t i = 0; i < graph->output_count; i++)
        axes[graph->input_count + i] = read_axes(&text, graph->outputs[i], length);
    if (!text || length < 1 || hx_method_result_count(&module->methods.items[method]) != graph->output_count)
        return hx_fail(error, HX_BAD_FILE, "the note %s is malformed: compile the program again", key);
    *out = padding;
    return HX_OK;
}

hx_status hx_write_padding_note(hx_module *module, size_t method, const hx_padding *padding, hx_error *error) {
    hx_arena *arena = &module->ir.arena;
    const hx_graph *graph = module->methods.items[method].graph;
    hx_buffer text = {.host = arena->host};
    hx_buffer_printf(&text, "%" PRId64 " %zu ", padding->length, padding->family);
    for (size_t i = 0; i < graph->input_count; i++) {
        uint64_t bits;
        memcpy(&bits, &padding->values[i], sizeof bits);
        hx_buffer_printf(&text, "%" PRIu32 " %" PRIu64 " ", padding->input_axes[i], bits);
    }
    for (size_t i = 0; i < graph->output_count; i++) hx_buffer_printf(&text, "%" PRIu32 " ", padding->output_axes[i]);
    const char *note = text.failed ? NULL : hx_arena_text(arena, text.data, text.size);
    hx_buffer_free(&text);
    return hx_module_add_note(module, note_key(arena, module, method), note, error);
}

hx_tensor_info hx_tensor_at_length(const hx_tensor_info *tensor, uint32_t axes, int64_t length) {
    hx_tensor_info resized = *tensor;
    resized.bytes = hx_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (axes >> axis & 1) resized.dims[axis] = length;
        resized.bytes *= (size_t)resized.dims[axis];
    }
    return resized;
}

void hx_fill_with(const hx_tensor_info *tensor, double value, void *data, size_t count) {
    if (tensor->scale != 0) {
        double highest = tensor->dtype == HX_U8 ? UINT8_MAX : UINT16_MAX;
        value = fmin(fmax(rint(value / tensor->scale) + tensor->zero_point, 0), highest);
    }
    for (size_t i = 0; i < count; i++) hx_store_real(tensor->dtype, data, i, value);
}

/* The sizes are those of each tensor from this axis on. */
static void copy_from_axis(int axis, const hx_tensor_info *to, char *to_data, size_t to_bytes,
                           const hx_tensor_info *from, const char *from_data, size_t from_bytes) {
    size_t to_stride = to_bytes / (size_t)to->dims[axis], from_stride = from_bytes / (size_t)from->dims[axis];
    size_t count = (size_t)HX_MIN(to->dims[axis], from->dims[axis]);
    if (memcmp(to->dims + axis + 1, from->dims + axis + 1, (size_t)(to->rank - axis - 1) * sizeof *to->dims) == 0) {
        memcpy(to_data, from_data, count * to_stride);
        return;
    }
    for (size_t i = 0; i < count; i++)
        copy_from_axis(axis + 1, to, to_data + i * to_stride, to_stride, from, from_data + i * from_stride,
                       from_stride);
}

void hx_copy_overlap(const hx_tensor_info *to, void *to_data, const hx_tensor_info *from, const void *from_data) {
    if (!to->bytes || !from->bytes) return;
    if (to->rank == 0)
        memcpy(to_data, from_data, to->bytes);
    else
        copy_from_axis(0, to, to_data, to->bytes, from, from_data, from->bytes);
}
