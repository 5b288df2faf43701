/* Parameters, buffers and constants. A weight is a constant in the IR, unless the model writes to it: then it is state.
 *
 * The file does not say which weights are written, and a constant may have been folded by the time a write is seen. So
 * when a walk finds a write, the graph is walked again with that weight as state from the start. */
#include <string.h>

#include "import/core/levels.h"
#include "import/stages.h"

static bool is_weight(hx_port_kind kind) {
    return kind == HX_PORT_PARAMETER || kind == HX_PORT_BUFFER || kind == HX_PORT_CONSTANT;
}

static bool is_tied(const hx_stored *a, const hx_stored *b) {
    return hx_type_equal(&a->type, &b->type) && a->layout.offset == b->layout.offset &&
           memcmp(a->layout.strides, b->layout.strides, (size_t)a->type.shape.rank * sizeof(int64_t)) == 0;
}

/* The weight that `stored` is tied to, or a new one. NULL when out of memory. */
static hx_weight *weight_for(hx_arena *arena, hx_weights *weights, hx_table *by_storage, const hx_stored *stored) {
    uint64_t key = (uintptr_t)stored->storage;
    hx_weight *first = stored->problem ? NULL : hx_table_get(by_storage, key);
    for (hx_weight *other = first; other; other = other->next_in_storage)
        if (is_tied(other->stored, stored)) return other;
    hx_weight *weight = HX_NEW(arena, hx_weight, 1);
    if (!weight || !HX_PUSH(arena, &weights->all, weight)) return NULL;
    *weight = (hx_weight){.stored = stored, .first_in_storage = first ? first : weight};
    if (first) {
        weight->next_in_storage = first->next_in_storage;
        first->next_in_storage = weight;
    }
    return first || stored->problem || hx_table_put(by_storage, key, weight) ? weight : NULL;
}

static bool is_updated_by_output(const hx_exported *exported, const char *name) {
    for (int i = 0; i < exported->graph.outputs.count; i++)
        if (exported->outputs[i].kind == HX_PORT_UPDATED_WEIGHT && strcmp(exported->outputs[i].target, name) == 0)
            return true;
    return false;
}

hx_status hx_find_weights(hx_archive *archive, hx_weights *out, hx_error *error) {
    hx_arena *arena = &archive->unpacked.arena;
    const hx_exported *exported = &archive->exported;
    *out = (hx_weights){.by_name.arena = arena};
    hx_table stored_by_name = {.arena = arena}, by_storage = {.arena = arena};
    for (size_t i = 0; i < archive->weights.count; i++)
        if (!hx_table_put_text(&stored_by_name, archive->weights.items[i]->name, archive->weights.items[i]))
            return hx_fail_memory(error);

    for (int i = 0; i < exported->graph.inputs.count; i++) {
        const hx_exported_port *port = &exported->inputs[i];
        const hx_argument *input = &exported->graph.inputs.items[i];
        if (!is_weight(port->kind) || input->kind != HX_ARGUMENT_VALUE) continue;
        const hx_stored *stored = hx_table_get_text(&stored_by_name, port->target);
        if (!stored) return hx_fail(error, HX_BAD_FILE, "the archive is corrupt: it lacks the weight %s", port->target);
        bool needed = input->value->needed || is_updated_by_output(exported, port->target);
        if (needed && stored->problem)
            return hx_fail(error, HX_BAD_MODEL, "the weight %s %s", port->target, stored->problem);

        hx_weight *weight = weight_for(arena, out, &by_storage, stored);
        if (!weight || !hx_table_put_text(&out->by_name, port->target, weight)) return hx_fail_memory(error);
        /* Prefer a buffer's name: export can list the same cache again as a lifted constant, under a made-up name. */
        if (!weight->name || (port->kind == HX_PORT_BUFFER && !weight->is_buffer && !weight->is_parameter))
            weight->name = port->target;
        weight->is_buffer |= port->kind == HX_PORT_BUFFER;
        weight->is_parameter |= port->kind == HX_PORT_PARAMETER;
        weight->needed |= needed;
    }
    return HX_OK;
}

int64_t hx_count_parameters(const hx_weights *weights) {
    int64_t count = 0;
    for (size_t i = 0; i < weights->all.count; i++) {
        const hx_weight *weight = weights->all.items[i];
        if (weight->is_parameter && !weight->stored->problem) count += hx_shape_count(&weight->stored->type.shape);
    }
    return count;
}

static hx_value *read_contents(hx_builder *b, const hx_weight *weight) {
    hx_type type = weight->stored->type;
    if (weight->replacement) {
        void *data;
        if (weight->is_trainable) type.dtype = HX_F32;
        hx_value *value = hx_new_constant(b, type, &data);
        if (data)
            b->status = hx_stored_read(weight->replacement, 0, (size_t)hx_count(value), type.dtype, data, b->error);
        return value;
    }
    if (!hx_builder_afford(b, &type)) return &b->poison; /* a stride of 0 can make it far larger than its data */
    hx_span contents;
    if (hx_stored_contents(weight->stored, b->ir->arena.host, &contents, NULL) != HX_OK)
        return hx_builder_fail_memory(b);
    hx_value *value =
        hx_add_constant(b, weight->stored->is_literal ? NULL : weight->name, type, contents.data, contents.blob);
    hx_blob_release(contents.blob);
    return value;
}

static void load(hx_importer *importer, hx_weight *weight) {
    hx_builder *b = &importer->builder;
    const hx_stored *stored = weight->stored;
    hx_value *value = read_contents(b, weight);
    if (stored->type.dtype == HX_I8 || stored->type.dtype == HX_U8) hx_note_levels(b, value);
    /* Trained weights are float32, because 16 bits would lose small updates. */
    if (weight->is_trainable || weight->is_widened) value = hx_cast(b, value, HX_F32);
    if (weight->is_trainable || weight->is_state) {
        hx_role role = weight->is_trainable ? HX_PARAMETER : HX_STATE;
        value = hx_widen(b, value);
        value = weight->variable = hx_add_variable(b, role, weight->name, value->type, value->data, value->blob);
    }
    weight->tensor = hx_tensor_create(b, value, stored->type.dtype);
    if (weight->tensor) weight->tensor->bits = stored->bits;
    if (weight->tensor && weight->is_state) {
        weight->tensor->is_placed = weight->tensor->on_cpu = true;
        weight->tensor->layout = stored->layout;
    }
}

static void view_cover(hx_importer *importer, hx_weight *weight) {
    const hx_weight *cover = weight->cover;
    while (cover->cover) cover = cover->cover;
    weight->tensor =
        hx_view_strided(&importer->builder, cover->tensor, weight->stored->type.shape, &weight->stored->layout);
    if (importer->builder.status == HX_UNSUPPORTED)
        hx_error_set(&importer->error, HX_UNSUPPORTED,
                     "%s and %s share memory that the model writes, and neither contains the other. Clone one of them "
                     "before export",
                     weight->name, cover->name);
}

void hx_bind_weights(hx_importer *importer, hx_weights *weights) {
    hx_builder *b = &importer->builder;
    for (size_t i = 0; i < weights->all.count; i++) {
        hx_weight *weight = weights->all.items[i];
        weight->tensor = NULL;
        weight->variable = NULL;
        if (hx_builder_ok(b) && weight->needed && !weight->cover) load(importer, weight);
    }
    const hx_exported *exported = &importer->archive->exported;
    for (int i = 0; hx_builder_ok(b) && i < exported->graph.inputs.count; i++) {
        const hx_argument *input = &exported->graph.inputs.items[i];
        if (!is_weight(exported->inputs[i].kind) || input->kind != HX_ARGUMENT_VALUE) continue;
        hx_weight *weight = hx_table_get_text(&weights->by_name, exported->inputs[i].target);
        if (!weight->needed) continue;
        if (!weight->tensor) view_cover(importer, weight);
        hx_bind(importer, input->value, (hx_operand){HX_OPERAND_TENSOR, weight->tensor});
    }
}

static bool overlap(const hx_weight *a, const hx_weight *b) {
    int64_t a_first, a_end, b_first, b_end;
    hx_stored_extent(a->stored, &a_first, &a_end);
    hx_stored_extent(b->stored, &b_first, &b_end);
    return a_first < b_end && b_first < a_end;
}

/* Marks a weight as state. Weights that overlap it in memory must see its writes, so the largest of them becomes the
 * state and the others become views of that one. */
void hx_make_state(hx_weight *written) {
    hx_weight *cover = written;
    bool is_shared = false;
    for (hx_weight *other = written->first_in_storage; other; other = other->next_in_storage) {
        if (other == written || !overlap(other, written)) continue;
        is_shared |= other->needed;
        if (hx_shape_count(&other->stored->type.shape) > hx_shape_count(&cover->stored->type.shape)) cover = other;
    }
    if (!is_shared) cover = written;
    cover->is_state = cover->needed = true;
    cover->cover = NULL;
    for (hx_weight *other = written->first_in_storage; is_shared && other; other = other->next_in_storage)
        if (other != cover && overlap(other, cover)) other->cover = cover;
}

/* After the walk: whether this is the `num_batches_tracked` of a batch norm whose statistics were not updated. */
static bool is_idle_counter(const hx_importer *importer, const hx_weights *weights, const hx_weight *weight) {
    static const char counter[] = "num_batches_tracked";
    size_t length = strlen(weight->name), stem = length - (sizeof counter - 1);
    if (importer->options->mode == HX_IMPORT_AS_EXPORTED || stem > length || strcmp(weight->name + stem, counter) != 0)
        return false;
    const char *name = hx_arena_printf(weights->by_name.arena, "%.*srunning_mean", (int)stem, weight->name);
    const hx_weight *mean = name ? hx_table_get_text(&weights->by_name, name) : NULL;
    return mean && (!mean->tensor || mean->tensor->version == 0);
}

bool hx_discover_state(const hx_importer *importer, hx_weights *weights) {
    bool found = false;
    for (size_t i = 0; i < weights->all.count; i++) {
        hx_weight *weight = weights->all.items[i];
        if (!weight->tensor || weight->tensor->version == 0 || weight->is_state || weight->cover) continue;
        if (weight->is_trainable || is_idle_counter(importer, weights, weight)) continue;
        hx_make_state(weight);
        found = true;
    }
    return found;
}

/* Lists the weights that were used as constants. Names that export made up are skipped: they differ between methods. */
hx_status hx_list_constant_weights(const hx_exported *exported, const hx_weights *weights, hx_table *names,
                                   hx_error *error) {
    static const char made_up[] = "lifted_tensor";
    for (int i = 0; i < exported->graph.inputs.count; i++) {
        const hx_exported_port *port = &exported->inputs[i];
        const hx_weight *weight = is_weight(port->kind) ? hx_table_get_text(&weights->by_name, port->target) : NULL;
        if (!weight || weight->is_state || weight->cover || weight->is_trainable || weight->stored->problem) continue;
        bool is_read = false;
        for (const hx_weight *other = weight->first_in_storage; other && !is_read; other = other->next_in_storage)
            is_read = other->needed && overlap(other, weight);
        if (!is_read || strncmp(port->target, made_up, sizeof made_up - 1) == 0) continue;
        char *name = hx_arena_text(names->arena, port->target, strlen(port->target));
        if (!name || !hx_table_put_text(names, name, name)) return hx_fail_memory(error);
    }
    return HX_OK;
}

void hx_update_state(hx_importer *importer, const hx_weights *weights) {
    hx_builder *b = &importer->builder;
    for (size_t i = 0; i < weights->all.count; i++) {
        const hx_weight *weight = weights->all.items[i];
        if (!weight->variable || weight->tensor->version == 0 || is_idle_counter(importer, weights, weight)) continue;
        if (weight->is_trainable)
            hx_builder_fail(b, HX_UNSUPPORTED, "the model writes to %s, so that cannot be trained", weight->name);
        hx_set_update(b, weight->variable, hx_cast(b, weight->tensor->value, weight->tensor->dtype));
    }
}
