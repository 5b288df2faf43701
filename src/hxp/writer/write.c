/* Writes a module as the structure of one part. */
#include <string.h>

#include "hxp/writer/compact.h"
#include "hxp/writer/container.h"
#include "ir/constant.h"
#include "ir/custom_op.h"

/* More scales than this go into a blob, where they are mapped, and stored once for all encodings that have them. */
#define MOST_INLINE_SCALES 64
/* State of this size or more that starts as zeros is not stored. */
#define LEAST_OMITTED_ZEROS 4096

typedef struct section {
    hx_buffer bytes;
    size_t count;
    hx_table known; /* maps each entry already written to its reference, which counts from 1 */
} section;

/* A quantized constant in its compact form. */
typedef struct compact_constant {
    const hx_value *original;
    hx_type type;
    const void *data;
} compact_constant;

typedef struct writer {
    const hx_module *module;
    hx_arena arena;
    section sections[HX_SECTION_END];
    hx_bulk_list bulk;
    hx_table compacted; /* by the address of a constant's data: its compact_constant, which all methods share */
    bool failed;
} writer;

static void put_signed(hx_buffer *out, int64_t number) {
    hx_put_number(out, (uint64_t)number << 1 ^ (number < 0 ? UINT64_MAX : 0));
}

static void put_shape(hx_buffer *out, const hx_shape *shape) {
    hx_put_number(out, shape->rank);
    for (int i = 0; i < shape->rank; i++) hx_put_number(out, shape->dims[i]);
}

static void *allocate(writer *w, size_t count, size_t size) {
    void *memory = hx_arena_alloc(&w->arena, count, size);
    w->failed |= !memory;
    return memory;
}

/* Counts a new entry of the section. Returns its reference, stored in the arena so that a table can point to it. */
static size_t *next_reference(writer *w, section *table) {
    size_t *reference = allocate(w, 1, sizeof *reference);
    if (reference) *reference = ++table->count;
    return reference;
}

static void put_inline_text(hx_buffer *out, const char *text) {
    hx_put_number(out, strlen(text));
    hx_buffer_append(out, text, strlen(text));
}

static void put_text(writer *w, hx_buffer *out, const char *text) {
    section *texts = &w->sections[HX_SECTION_TEXTS];
    size_t *reference = text ? hx_table_get_text(&texts->known, text) : NULL;
    if (text && !reference) {
        reference = next_reference(w, texts);
        w->failed |= !reference || !hx_table_put_text(&texts->known, text, reference);
        put_inline_text(&texts->bytes, text);
    }
    hx_put_number(out, reference ? *reference : 0);
}

/* Writes a reference to a shared object. If the object is new, returns the buffer to write it to; otherwise NULL. */
static hx_buffer *put_shared(writer *w, hx_buffer *out, enum hx_section which, const void *object) {
    section *table = &w->sections[which];
    size_t *reference = object ? hx_table_get(&table->known, (uintptr_t)object) : NULL;
    bool is_new = object && !reference;
    if (is_new) {
        reference = next_reference(w, table);
        w->failed |= !reference || !hx_table_put(&table->known, (uintptr_t)object, reference);
    }
    hx_put_number(out, reference ? *reference : 0);
    return is_new ? &table->bytes : NULL;
}

/* Writes a reference to bulk data. */
static void put_bulk(writer *w, hx_buffer *out, hx_bulk wanted) {
    const hx_bulk *entry = hx_add_bulk(&w->bulk, wanted);
    w->failed |= !entry;
    hx_put_number(out, entry ? entry->number : 0);
}

static void put_scales(writer *w, hx_buffer *out, const hx_quant *quant, bool is_read) {
    size_t count = hx_stored_scale_count(quant);
    bool is_blob = count > MOST_INLINE_SCALES || !quant->scales;
    hx_put_number(out, (quant->is_packed ? HX_ENCODING_PACKED : 0) | (is_blob ? HX_SCALES_IN_BLOB : 0) |
                           (quant->channel_blocks ? HX_SCALES_HAVE_MULTIPLIERS : 0));
    if (quant->channel_blocks) {
        hx_put_number(out, quant->channel_blocks);
        put_bulk(w, out, (hx_bulk){quant->multipliers, .size = quant->scale_count, .is_read = is_read});
    }
    if (is_blob)
        put_bulk(w, out, (hx_bulk){quant->scales, .size = count * sizeof(float), .is_read = is_read});
    else
        hx_buffer_append(out, quant->scales, count * sizeof(float));
}

/* `is_read` is as in hx_bulk. An encoding is written once for the tensors that a run reads, and once for the others,
 * since their scales may go to different files. Adding `is_read` to its address gives the two keys. */
static void put_encoding(writer *w, hx_buffer *out, const hx_quant *quant, bool is_read) {
    hx_buffer *entry = put_shared(w, out, HX_SECTION_ENCODINGS, quant ? (const char *)quant + is_read : NULL);
    if (!entry || !quant) return;
    hx_put_number(entry, quant->storage);
    hx_put_number(entry, quant->bits);
    put_signed(entry, quant->axis);
    hx_put_number(entry, quant->block);
    put_signed(entry, quant->zero_point);
    hx_put_number(entry, quant->scale_count);
    put_scales(w, entry, quant, is_read);
}

static void put_type(writer *w, hx_buffer *out, const hx_type *type, bool is_read) {
    hx_put_number(out, type->dtype);
    put_shape(out, &type->shape);
    put_encoding(w, out, type->quant, is_read);
}

static void put_source(writer *w, hx_buffer *out, const hx_source *source) {
    hx_buffer *entry = put_shared(w, out, HX_SECTION_SOURCES, source);
    if (!entry) return;
    put_text(w, entry, source->name);
    put_text(w, entry, source->op);
    put_text(w, entry, source->module);
    put_text(w, entry, source->location);
}

static void put_origins(writer *w, hx_buffer *out, const hx_origin *origin) {
    for (; origin; origin = origin->next) {
        put_source(w, out, origin->source);
        hx_put_number(out, origin->output);
        for (const hx_origin_step *step = origin->steps; step; step = step->next) {
            hx_put_number(out, step->kind + 1);
            put_shape(out, &step->shape);
            for (int i = 0; step->kind == HX_STEP_PERMUTE && i < step->shape.rank; i++)
                hx_put_number(out, step->axes[i]);
            if (step->kind != HX_STEP_SCALE) continue;
            hx_put_number(out, step->axes[0]);
            hx_buffer_append(out, step->factors, step->shape.dims[step->axes[0]] * sizeof(float));
        }
        hx_put_number(out, 0);
    }
    hx_put_number(out, 0);
}

static compact_constant compact(writer *w, const hx_value *value) {
    compact_constant form = {value, value->type, hx_held_data(value)};
    if (!value->type.quant || !value->data) return form;
    const compact_constant *known = hx_table_get(&w->compacted, (uintptr_t)value->data);
    if (known && hx_type_equal(&known->original->type, &value->type)) return *known;
    const hx_quant *quant = hx_compact_encoding(&w->arena, &value->type);
    if (quant) form.type.quant = quant;
    if (form.type.quant->is_packed && !value->type.quant->is_packed) form.data = hx_pack_values(&w->arena, value);
    compact_constant *kept = hx_arena_copy(&w->arena, &form, 1, sizeof form);
    w->failed |= !quant || !form.data || !kept || !hx_table_put(&w->compacted, (uintptr_t)value->data, kept);
    return form;
}

static void put_constant(writer *w, hx_buffer *out, const hx_value *value, bool is_read) {
    compact_constant form = compact(w, value);
    int narrow_role = value->narrow_dtype == HX_F16 ? HX_NARROW_FLOAT16 : HX_NARROW_BFLOAT16;
    if (value->meets_bfloat16) narrow_role = HX_NARROW_MEETS_BFLOAT16;
    hx_put_number(out, hx_is_narrow(value) ? narrow_role : HX_CONSTANT);
    put_text(w, out, value->name);
    put_type(w, out, &form.type, is_read);
    size_t size = value->type.quant ? hx_type_bytes(&form.type) : hx_held_bytes(value);
    put_bulk(w, out, (hx_bulk){form.data, value->blob, size, value->content_hash, is_read});
}

static bool is_omitted_zeros(const hx_value *variable) {
    const char *bytes = variable->data;
    size_t size = hx_bytes(variable);
    return size >= LEAST_OMITTED_ZEROS && bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static void put_input_or_variable(writer *w, hx_buffer *out, const hx_value *value) {
    hx_put_number(out, value->role);
    put_text(w, out, value->name);
    put_type(w, out, &value->type, true);
    if (value->role == HX_INPUT) return;
    if (is_omitted_zeros(value))
        hx_put_number(out, 0);
    else
        put_bulk(w, out, (hx_bulk){value->data, value->blob, hx_bytes(value), .is_read = true});
}

static void put_leaf(writer *w, hx_buffer *out, const hx_value *value, bool in_partition) {
    if (hx_is_constant(value))
        put_constant(w, out, value, !in_partition || w->module->cpu_twin);
    else
        put_input_or_variable(w, out, value);
    put_origins(w, out, value->origins);
}

static void put_attributes(hx_buffer *out, const hx_node *node) {
    const hx_field *fields = hx_op_describe(node->op)->fields;
    size_t count = 0;
    while (fields[count].name) count++;
    hx_put_number(out, count);
    for (const hx_field *field = fields; field->name; field++) {
        int length = hx_field_length(field, &node->attr);
        hx_put_number(out, length);
        for (int i = 0; i < length; i++) put_signed(out, hx_field_get(field, &node->attr, i));
    }
}

static void put_graph(writer *w, hx_buffer *out, const hx_graph *graph, bool in_partition);

static void put_arguments(writer *w, hx_buffer *out, const hx_op_arg *const *args, size_t count) {
    hx_put_number(out, count);
    for (size_t i = 0; i < count; i++) {
        const hx_op_arg *arg = args[i];
        uint64_t bits;
        memcpy(&bits, &arg->real, sizeof bits);
        put_text(w, out, arg->name);
        hx_put_number(out, arg->kind);
        switch (arg->kind) {
        case HX_ARG_NONE: break;
        case HX_ARG_STRING: put_text(w, out, arg->text); break;
        case HX_ARG_LIST: put_arguments(w, out, arg->items, arg->item_count); break;
        case HX_ARG_FLOAT: hx_put_number(out, bits); break;
        default: put_signed(out, arg->integer);
        }
    }
}

static void put_result_types(writer *w, hx_buffer *out, const hx_node *node) {
    hx_put_number(out, node->output_count);
    for (int i = 0; i < node->output_count; i++) put_type(w, out, &node->out[i]->type, true);
}

static void put_custom_op(writer *w, hx_buffer *out, const hx_node *node) {
    const hx_custom_op *custom = node->opaque->custom;
    put_result_types(w, out, node);
    put_arguments(w, out, custom->call.args, custom->call.arg_count);
    put_text(w, out, custom->writes);
    hx_put_number(out, custom->written_count);
    for (size_t i = 0; i < custom->written_count; i++) put_signed(out, (int64_t)custom->written[i]);
    put_text(w, out, custom->package);
    if (custom->package) put_text(w, out, custom->type);
    hx_put_number(out, node->opaque->body != NULL);
    if (node->opaque->body) put_graph(w, out, node->opaque->body, false);
}

static void put_short_graphs(writer *w, hx_buffer *out, const hx_opaque *opaque) {
    hx_put_number(out, opaque->short_graph_count);
    for (size_t i = 0; i < opaque->short_graph_count; i++) {
        put_text(w, out, opaque->short_graphs[i].name);
        hx_put_number(out, (uint64_t)opaque->short_graphs[i].length);
        hx_put_number(out, opaque->short_graphs[i].context + 1);
    }
}

static void put_opaque(writer *w, hx_buffer *out, const hx_node *node) {
    bool is_custom = node->opaque->kind == HX_OPAQUE_CUSTOM, is_foreign = !is_custom && !node->opaque->body;
    int partition = node->opaque->short_graph_count ? HX_STORED_PARTITION_WITH_LENGTHS : HX_STORED_PARTITION;
    hx_put_number(out, is_custom ? HX_STORED_CUSTOM_OP : is_foreign ? HX_STORED_FOREIGN_PARTITION : partition);
    put_text(w, out, node->opaque->name);
    if (is_custom) {
        put_custom_op(w, out, node);
        return;
    }
    hx_put_number(out, node->opaque->context + 1);
    if (node->opaque->short_graph_count) put_short_graphs(w, out, node->opaque);
    if (is_foreign)
        put_result_types(w, out, node);
    else
        put_graph(w, out, node->opaque->body, true);
}

static void put_node(writer *w, hx_buffer *out, const hx_node *node, const size_t *references) {
    hx_put_number(out, node->op);
    hx_put_number(out, node->input_count);
    for (int i = 0; i < node->input_count; i++) hx_put_number(out, references[node->in[i]->id]);
    put_attributes(out, node);
    if (node->opaque)
        put_opaque(w, out, node);
    else
        put_encoding(w, out, node->out[0]->type.quant, true);
    for (const hx_sources *entry = node->sources; entry; entry = entry->next) put_source(w, out, entry->source);
    hx_put_number(out, 0);
    for (int i = 0; i < node->output_count; i++) put_origins(w, out, node->out[i]->origins);
}

static void put_graph(writer *w, hx_buffer *out, const hx_graph *graph, bool in_partition) {
    size_t *references = allocate(w, graph->value_count, sizeof *references), defined = 0, leaves = 0;
    if (!references) return;
    /* Values are in order of creation, so inputs and variables are read back in their original order. */
    for (size_t i = 0; i < graph->value_count; i++) leaves += !graph->values[i]->producer;
    hx_put_number(out, leaves);
    for (size_t i = 0; i < graph->value_count; i++) {
        if (graph->values[i]->producer) continue;
        references[i] = ++defined;
        put_leaf(w, out, graph->values[i], in_partition);
    }
    hx_put_number(out, graph->node_count);
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        put_node(w, out, node, references);
        for (int i = 0; i < node->output_count; i++) references[node->out[i]->id] = ++defined;
    }
    hx_put_number(out, graph->output_count);
    for (size_t i = 0; i < graph->output_count; i++) hx_put_number(out, references[graph->outputs[i]->id]);
    for (size_t i = 0; i < graph->variable_count; i++)
        hx_put_number(out, graph->variables[i].update ? references[graph->variables[i].update->id] : 0);
}

static hx_buffer *next_entry(writer *w, enum hx_section which) {
    w->sections[which].count++;
    return &w->sections[which].bytes;
}

static void put_context(writer *w, const hx_npu_context *context) {
    hx_buffer *out = next_entry(w, HX_SECTION_CONTEXTS);
    put_text(w, out, context->soc);
    hx_put_number(out, context->soc_id);
    hx_put_number(out, context->htp_version);
    hx_put_number(out, context->vtcm_mb);
    put_text(w, out, context->qairt_version);
    hx_put_number(out, context->shares_weights);
    put_bulk(w, out, (hx_bulk){context->data, context->blob, context->size, .is_read = true});
}

static void put_method(writer *w, const hx_method *method) {
    hx_buffer *out = next_entry(w, HX_SECTION_METHODS);
    put_text(w, out, method->name);
    put_text(w, out, method->input_tree);
    put_text(w, out, method->output_tree);
    hx_put_number(out, method->source_hash);
    put_graph(w, out, method->graph, false);
    for (size_t i = 0; i < method->graph->output_count; i++) {
        put_text(w, out, method->outputs[i].name);
        put_text(w, out, method->outputs[i].alias);
        hx_put_number(out, method->outputs[i].flags);
        if (method->outputs[i].flags & HX_TENSOR_BOUNDED) hx_put_number(out, (uint64_t)method->outputs[i].bounded_axis);
    }
}

static void put_guards(writer *w, const hx_method *method) {
    hx_buffer *out = next_entry(w, HX_SECTION_GUARDS);
    size_t count = method->guards ? hx_guarded_count(method->graph) : 0;
    hx_put_number(out, count);
    for (size_t i = 0; i < count; i++) {
        const hx_guard *guard = &method->guards[i];
        hx_put_number(out, (guard->is_checked ? HX_GUARD_CHECKED : 0) | (guard->takes_nan ? HX_GUARD_NAN : 0) |
                               (guard->takes_infinity ? HX_GUARD_INFINITY : 0) |
                               (guard->is_clipped ? HX_GUARD_CLIPPED : 0) | (guard->is_divisor ? HX_GUARD_DIVISOR : 0));
        const double bounds[] = {guard->lowest, guard->highest, guard->least_peak};
        if (guard->is_checked) hx_buffer_append(out, bounds, sizeof bounds);
    }
}

static void put_factors(hx_buffer *out, const float *factors, size_t count) {
    hx_put_number(out, factors ? count : 0);
    if (factors) hx_buffer_append(out, factors, count * sizeof(float));
}

/* Writes the recipe that rebuilds an int8 weight from its float source, but only if the file omits that weight. */
static void put_rounding(writer *w, const hx_rounding *rounding) {
    const hx_bulk *weight = hx_table_get(&w->bulk.by_hash, rounding->rounded_hash);
    if (!weight || !hx_is_rebuilt(w->module, weight)) return;
    hx_buffer *out = next_entry(w, HX_SECTION_ROUNDINGS);
    hx_put_number(out, weight->number);
    hx_put_number(out, rounding->source_hash);
    put_encoding(w, out, rounding->quant, false);
    hx_put_number(out, rounding->groups);
    hx_put_number(out, rounding->inputs);
    put_factors(out, rounding->input_factors, rounding->groups * rounding->inputs);
    put_factors(out, rounding->output_factors, rounding->quant->scale_count);
}

static void put_attachment(writer *w, const hx_attachment *attachment) {
    hx_buffer *out = next_entry(w, HX_SECTION_ATTACHMENTS);
    put_text(w, out, attachment->name);
    put_bulk(w, out,
             (hx_bulk){attachment->size ? attachment->data : "", attachment->blob, attachment->size, .is_read = true});
}

static void put_soc(writer *w, const hx_soc *soc) {
    hx_buffer *out = next_entry(w, HX_SECTION_SOCS);
    put_inline_text(out, soc->name);
    hx_put_number(out, soc->id);
    hx_put_number(out, soc->htp_version);
    hx_put_number(out, soc->vtcm_mb);
}

static void join_sections(writer *w, hx_buffer *structure) {
    for (int id = HX_SECTION_TEXTS; id < HX_SECTION_END; id++) {
        section *next = &w->sections[id];
        hx_put_section(structure, id, next->count, next->bytes.data, next->bytes.size);
        w->failed |= next->bytes.failed;
        hx_buffer_free(&next->bytes);
    }
}

static void put_module(writer *w, bool allows_debug_file) {
    const hx_module *module = w->module;
    for (size_t i = 0; i < module->contexts.count; i++) put_context(w, &module->contexts.items[i]);
    for (size_t i = 0; i < module->methods.count; i++) put_method(w, &module->methods.items[i]);
    for (size_t i = 0; i < module->methods.count; i++) put_guards(w, &module->methods.items[i]);
    for (size_t i = 0; i < module->notes.count; i++) {
        hx_buffer *out = next_entry(w, HX_SECTION_NOTES);
        put_text(w, out, module->notes.items[i].key);
        put_text(w, out, module->notes.items[i].text);
    }
    for (size_t i = 0; i < module->attachments.count; i++) put_attachment(w, &module->attachments.items[i]);
    for (size_t i = 0; i < module->ir.roundings.count; i++) put_rounding(w, &module->ir.roundings.items[i]);
    for (size_t i = 0; i < module->socs.count; i++) put_soc(w, &module->socs.items[i]);
    hx_place_bulk(&w->bulk, module, allows_debug_file);
    for (size_t i = 0; i < w->bulk.all.count; i++)
        hx_put_blob_entry(next_entry(w, HX_SECTION_BLOBS), w->bulk.all.items[i]);
}

hx_status hx_module_write_with(const hx_module *module, hx_output_file *file, hx_debug_output *debug, hx_error *error) {
    const hx_host *host = module->ir.arena.host;
    writer w = {.module = module, .arena.host = host, .bulk.arena = &w.arena, .compacted.arena = &w.arena};
    for (int id = 0; id < HX_SECTION_END; id++) w.sections[id] = (section){.bytes.host = host, .known.arena = &w.arena};
    put_module(&w, debug && debug->path);
    hx_part_image part = {{.host = host},
                          HX_FORMAT_VERSION,
                          (module->cpu_twin ? HX_FILE_CPU_TWIN : 0) | (module->uses_fp16 ? HX_FILE_USES_FP16 : 0)};
    join_sections(&w, &part.structure);
    hx_status status = w.failed ? hx_fail_memory(error) : hx_write_container(&part, 1, &w.bulk, file, debug, error);
    hx_buffer_free(&part.structure);
    hx_arena_free(&w.arena);
    return status;
}

hx_status hx_module_write(const hx_module *module, hx_output_file *file, hx_error *error) {
    return hx_module_write_with(module, file, NULL, error);
}
