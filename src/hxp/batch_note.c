#include "hxp/batch_note.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "hxp/training.h"
#include "ir/batch.h"

static const char *note_key(hx_arena *arena, const hx_method *method) {
    return hx_arena_printf(arena, "batch.%s", method->name);
}

/* Reads a number and the space after it. If the text is malformed or the number out of range, sets *cursor to NULL. */
static int64_t read_number(const char **cursor, int64_t least, int64_t most) {
    char *end = NULL;
    int64_t number = *cursor ? strtoll(*cursor, &end, 10) : least;
    *cursor = end && end != *cursor && *end == ' ' && number >= least && number <= most ? end + 1 : NULL;
    return *cursor ? number : least;
}

static hx_batch_axis read_axis(const char **cursor, const hx_value *value, int64_t rows) {
    int axis = (int)read_number(cursor, -1, hx_rank(value) - 1);
    int64_t outer = read_number(cursor, 1, HX_MAX_ELEMENTS);
    if (axis < 0) return (hx_batch_axis){-1, 1};
    const hx_shape *shape = &value->type.shape;
    if (!rows || !hx_count(value) || shape->dims[axis] % rows || outer % hx_shape_span(shape, 0, axis) ||
        hx_shape_span(shape, 0, axis + 1) / rows % outer)
        *cursor = NULL;
    return (hx_batch_axis){axis, outer};
}

static hx_status read_note(hx_arena *arena, const hx_method *method, const char *text, hx_batch *out, hx_error *error) {
    const hx_graph *graph = method->graph;
    HX_TRY(hx_batch_init(arena, graph, out, error));
    out->kind = (hx_batch_kind)read_number(&text, HX_BATCH_NONE, HX_BATCH_INDEPENDENT);
    out->rows = out->kind == HX_BATCH_NONE ? read_number(&text, 0, 0) : read_number(&text, 1, HX_MAX_ELEMENTS);
    out->carries_state = read_number(&text, 0, 1);
    for (size_t i = 0; i < graph->input_count; i++) out->inputs[i] = read_axis(&text, graph->inputs[i], out->rows);
    for (size_t i = 0, count = hx_method_result_count(method); i < count; i++)
        out->outputs[i] = read_axis(&text, graph->outputs[i], out->rows);
    out->reason = text;
    return text ? HX_OK
                : hx_fail(error, HX_BAD_FILE, "the batch axes of %s are malformed: compile it again", method->name);
}

/* The loss averages all rows, so a short batch can be padded only if loss weights can mask the padding rows out. */
static void require_weights(const hx_module *module, const hx_graph *graph, hx_batch *batch) {
    if (batch->kind != HX_BATCH_INDEPENDENT || batch->rows == 1) return;
    bool is_own_loss = strcmp(hx_module_note(module, HX_LOSS_NOTE), hx_loss_name(HX_LOSS_MODEL)) == 0;
    for (size_t i = 0; !is_own_loss && i < graph->input_count; i++)
        if (strcmp(graph->inputs[i]->name, HX_WEIGHTS_INPUT) == 0 && batch->inputs[i].axis >= 0) return;
    batch->kind = HX_BATCH_POOLED;
    batch->reason = is_own_loss ? "the model's own loss combines all rows" : "the loss cannot leave a row out";
}

hx_status hx_method_batch(hx_arena *arena, const hx_module *module, const hx_method *method, hx_batch *out,
                          hx_error *error) {
    const char *key = note_key(arena, method);
    if (!key) return hx_fail_memory(error);
    const char *note = hx_module_note(module, key);
    if (note) return read_note(arena, method, note, out, error);

    bool is_training = hx_module_note(module, HX_LOSS_NOTE) && strcmp(method->name, HX_TRAIN_METHOD) == 0;
    HX_TRY(hx_find_batch(arena, method->graph, is_training, out, error));
    if (is_training) require_weights(module, method->graph, out);
    return HX_OK;
}

static void write_axes(hx_buffer *text, const hx_batch_axis *axes, size_t count) {
    for (size_t i = 0; i < count; i++) hx_buffer_printf(text, "%d %" PRId64 " ", axes[i].axis, axes[i].outer);
}

hx_status hx_write_batch_note(hx_module *module, const hx_method *method, hx_error *error) {
    hx_arena *arena = &module->ir.arena;
    hx_batch batch;
    HX_TRY(hx_method_batch(arena, module, method, &batch, error));
    hx_buffer text = {.host = arena->host};
    hx_buffer_printf(&text, "%d %" PRId64 " %d ", batch.kind, batch.rows, batch.carries_state);
    write_axes(&text, batch.inputs, method->graph->input_count);
    write_axes(&text, batch.outputs, hx_method_result_count(method));
    hx_buffer_printf(&text, "%s", batch.reason);
    const char *note = text.failed ? NULL : hx_arena_text(arena, text.data, text.size);
    hx_buffer_free(&text);
    return hx_module_add_note(module, note_key(arena, method), note, error);
}
