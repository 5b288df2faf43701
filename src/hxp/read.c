#include <limits.h>
#include <string.h>

#include "hxp/data_check.h"
#include "hxp/program_file.h"
#include "hxp/reader.h"

static void read_texts(hx_reader *r, size_t count) {
    r->texts = (const char **)hx_reader_alloc(r, count, sizeof *r->texts);
    for (; r->text_count < count && hx_reader_ok(r); r->text_count++) r->texts[r->text_count] = hx_read_inline_text(r);
}

static void read_blobs(hx_reader *r, size_t count, const hx_part *part) {
    r->blobs = hx_reader_alloc(r, count, sizeof *r->blobs);
    for (; r->blob_count < count && hx_reader_ok(r); r->blob_count++)
        r->blobs[r->blob_count] = hx_read_blob_entry(r, part, r->module->debug_file);
    r->module->stored_blobs.items = r->blobs;
    r->module->stored_blobs.count = r->blob_count;
}

/* The data of a blob that must have this size. NULL if it is left out. */
static const void *read_array(hx_reader *r, uint64_t size) {
    hx_stored_blob blob = hx_read_blob(r);
    return hx_reader_expect(r, blob.size == size, "an encoding lacks scales") ? blob.data : NULL;
}

static void read_scales(hx_reader *r, hx_quant *quant) {
    uint64_t flags = r->version > 1 ? hx_read_number(r, 2 * HX_SCALES_HAVE_MULTIPLIERS - 1) : 0;
    quant->is_packed = flags & HX_ENCODING_PACKED;
    if (flags & HX_SCALES_HAVE_MULTIPLIERS) {
        quant->channel_blocks = hx_read_number(r, quant->scale_count);
        hx_reader_expect(r, quant->channel_blocks > 0, "a channel has no blocks");
        quant->multipliers = read_array(r, quant->scale_count);
    }
    size_t count = hx_stored_scale_count(quant);
    quant->scales = flags & HX_SCALES_IN_BLOB ? read_array(r, count * sizeof(float)) : hx_read_floats(r, count);
    if (quant->channel_blocks && !quant->multipliers) quant->scales = NULL;
}

static void read_encodings(hx_reader *r, size_t count) {
    r->encodings = hx_reader_alloc(r, count, sizeof *r->encodings);
    for (; r->encoding_count < count && hx_reader_ok(r); r->encoding_count++) {
        hx_quant *quant = &r->encodings[r->encoding_count];
        quant->storage = (hx_dtype)hx_read_number(r, HX_DTYPE_COUNT - 1);
        quant->bits = (int)hx_read_number(r, 32);
        quant->axis = (int)hx_read_signed(r, -1, HX_MAX_RANK - 1);
        quant->block = (int64_t)hx_read_number(r, HX_MAX_ELEMENTS);
        quant->zero_point = (int32_t)hx_read_signed(r, INT32_MIN, INT32_MAX);
        quant->scale_count = hx_read_number(r, HX_MAX_ELEMENTS);
        read_scales(r, quant);
    }
}

static void read_sources(hx_reader *r, size_t count) {
    r->sources = hx_reader_alloc(r, count, sizeof *r->sources);
    for (; r->source_count < count && hx_reader_ok(r); r->source_count++) {
        hx_source *source = &r->sources[r->source_count];
        source->name = hx_read_text(r);
        source->op = hx_read_text(r);
        source->module = hx_read_text(r);
        source->location = hx_read_text(r);
    }
}

static void read_contexts(hx_reader *r, size_t count) {
    hx_module *module = r->module;
    module->contexts.items = hx_reader_alloc(r, count, sizeof(hx_npu_context));
    while (module->contexts.count < count && hx_reader_ok(r)) {
        hx_npu_context *context = &module->contexts.items[module->contexts.count++];
        context->soc = hx_read_text(r);
        context->soc_id = (int)hx_read_number(r, INT_MAX);
        context->htp_version = (int)hx_read_number(r, INT_MAX);
        context->vtcm_mb = (int)hx_read_number(r, INT_MAX);
        context->qairt_version = hx_read_text(r);
        context->shares_weights = hx_read_number(r, 1);
        hx_stored_blob blob = hx_read_blob(r);
        hx_reader_expect(r, blob.data && !blob.is_in_debug_file, "an NPU context is missing");
        context->data = blob.data;
        context->size = blob.size;
        context->blob = hx_blob_retain(r->file);
    }
}

static bool has_its_lengths(const hx_method *method) {
    const hx_graph *graph = method->graph;
    size_t results = hx_method_result_count(method);
    for (size_t i = 0; i < graph->output_count; i++) {
        const hx_port *port = &method->outputs[i];
        if (port->flags & HX_TENSOR_BOUNDED && port->bounded_axis >= hx_rank(graph->outputs[i])) return false;
        if (i >= results && !hx_type_equal(&graph->outputs[i]->type, &(hx_type){HX_I64})) return false;
    }
    return true;
}

static void read_methods(hx_reader *r, size_t count) {
    hx_module *module = r->module;
    module->methods.items = hx_reader_alloc(r, count, sizeof(hx_method));
    while (module->methods.count < count && hx_reader_ok(r)) {
        hx_method *method = &module->methods.items[module->methods.count++];
        method->name = hx_read_text(r);
        method->input_tree = hx_read_optional_text(r);
        method->output_tree = hx_read_optional_text(r);
        method->source_hash = hx_read_number(r, UINT64_MAX);
        method->graph = hx_read_graph(r, HX_METHOD_GRAPH);
        if (!method->graph) return;
        method->outputs = hx_reader_alloc(r, method->graph->output_count, sizeof(hx_port));
        for (size_t i = 0; method->outputs && i < method->graph->output_count; i++) {
            method->outputs[i].name = hx_read_text(r);
            method->outputs[i].alias = hx_read_optional_text(r);
            method->outputs[i].flags = (uint32_t)hx_read_number(r, UINT32_MAX);
            if (method->outputs[i].flags & HX_TENSOR_BOUNDED)
                method->outputs[i].bounded_axis = (int)hx_read_number(r, HX_MAX_RANK);
        }
        if (hx_reader_ok(r))
            hx_reader_expect(r, has_its_lengths(method), "an output lacks its bounded axis or its length");
    }
}

static void read_notes(hx_reader *r, size_t count) {
    hx_module *module = r->module;
    module->notes.items = hx_reader_alloc(r, count, sizeof(hx_note));
    while (module->notes.count < count && hx_reader_ok(r)) {
        hx_note *note = &module->notes.items[module->notes.count++];
        note->key = hx_read_text(r);
        note->text = hx_read_text(r);
    }
}

static void read_attachments(hx_reader *r, size_t count) {
    hx_module *module = r->module;
    module->attachments.items = hx_reader_alloc(r, count, sizeof(hx_attachment));
    while (module->attachments.count < count && hx_reader_ok(r)) {
        const char *name = hx_read_text(r);
        hx_stored_blob blob = hx_read_blob(r);
        hx_reader_expect(r, blob.data && !blob.is_in_debug_file, "an attachment is missing");
        module->attachments.items[module->attachments.count++] =
            (hx_attachment){name, blob.data, blob.size, hx_blob_retain(r->file)};
    }
}

static const float *read_factors(hx_reader *r, uint64_t channels) {
    size_t count = hx_read_count(r);
    hx_reader_expect(r, count == 0 || count == channels, "a weight's factors do not fit it");
    return count ? hx_read_floats(r, count) : NULL;
}

static void read_roundings(hx_reader *r, size_t count) {
    hx_ir *ir = &r->module->ir;
    ir->roundings.items = hx_reader_alloc(r, count, sizeof(hx_rounding));
    while (ir->roundings.count < count && hx_reader_ok(r)) {
        hx_rounding *rounding = &ir->roundings.items[ir->roundings.count++];
        hx_stored_blob weight = hx_read_blob(r);
        rounding->rounded_hash = weight.hash;
        rounding->source_hash = hx_read_number(r, UINT64_MAX);
        uint64_t encoding = hx_read_number(r, r->encoding_count);
        uint64_t groups = hx_read_number(r, INT32_MAX), inputs = hx_read_number(r, INT32_MAX);
        uint64_t rows = encoding ? r->encodings[encoding - 1].scale_count : 0;
        bool fits = rows && groups && inputs && rows % groups == 0 && weight.size % rows == 0 &&
                    weight.size / rows % inputs == 0;
        if (!hx_reader_expect(r, fits, "a rounding does not fit its weight") || !fits) return;
        rounding->quant = &r->encodings[encoding - 1];
        rounding->count = (int64_t)weight.size;
        rounding->groups = (int64_t)groups;
        rounding->inputs = (int64_t)inputs;
        rounding->input_factors = read_factors(r, groups * inputs);
        rounding->output_factors = read_factors(r, rows);
    }
}

static hx_guard read_guard(hx_reader *r) {
    uint64_t flags = hx_read_number(r, UINT32_MAX);
    double bounds[3] = {0};
    const void *stored = flags & HX_GUARD_CHECKED ? hx_read_bytes(r, sizeof bounds) : NULL;
    if (stored) memcpy(bounds, stored, sizeof bounds);
    hx_reader_expect(r, bounds[0] <= 0 && bounds[1] >= 0 && bounds[2] >= 0, "an input's range leaves out zero");
    return (hx_guard){.is_checked = flags & HX_GUARD_CHECKED,
                      .takes_nan = flags & HX_GUARD_NAN,
                      .takes_infinity = flags & HX_GUARD_INFINITY,
                      .is_clipped = flags & HX_GUARD_CLIPPED,
                      .is_divisor = flags & HX_GUARD_DIVISOR,
                      .lowest = bounds[0],
                      .highest = bounds[1],
                      .least_peak = bounds[2]};
}

static void read_guards(hx_reader *r, size_t count) {
    hx_reader_expect(r, count == r->module->methods.count, "the guards do not fit the methods");
    for (size_t m = 0; m < count && hx_reader_ok(r); m++) {
        hx_method *method = &r->module->methods.items[m];
        size_t guard_count = hx_read_count(r);
        if (!guard_count) continue;
        hx_reader_expect(r, guard_count == hx_guarded_count(method->graph), "the guards do not fit a method");
        method->guards = hx_reader_alloc(r, guard_count, sizeof *method->guards);
        for (size_t i = 0; method->guards && i < guard_count; i++) method->guards[i] = read_guard(r);
    }
}

static bool belongs_to(const hx_blob *debug_file, const hx_part *part) {
    hx_debug_header expected = hx_debug_header_for(part->first_checksum);
    return debug_file->size >= sizeof expected && memcmp(debug_file->data, &expected, sizeof expected) == 0;
}

hx_status hx_module_read(hx_blob *file, bool check_data, hx_module *module, hx_error *error) {
    hx_parts parts;
    HX_TRY(hx_list_parts(&module->ir.arena, file, &parts, error));
    return hx_module_read_part(parts.items, NULL, check_data, module, error);
}

hx_status hx_module_read_part(const hx_part *part, hx_blob *debug_file, bool check_data, hx_module *module,
                              hx_error *error) {
    if (debug_file && !belongs_to(debug_file, part))
        return hx_fail(error, HX_BAD_FILE,
                       "its " HX_DEBUG_FILE_SUFFIX " file is from another compile: compile it again");
    module->file = hx_blob_retain(part->file);
    module->debug_file = hx_blob_retain(debug_file);
    module->cpu_twin = part->header.flags & HX_FILE_CPU_TWIN;
    module->uses_fp16 = part->header.flags & HX_FILE_USES_FP16;
    module->socs = part->socs;
    hx_reader r = hx_reader_of(&module->ir.arena, part, error);
    r.module = module;

    for (hx_stored_section section = {0}; hx_next_section(&r, part, &section);) {
        size_t count = section.count;
        switch (section.id) {
        case HX_SECTION_TEXTS: read_texts(&r, count); break;
        case HX_SECTION_BLOBS: read_blobs(&r, count, part); break;
        case HX_SECTION_ENCODINGS: read_encodings(&r, count); break;
        case HX_SECTION_SOURCES: read_sources(&r, count); break;
        case HX_SECTION_CONTEXTS: read_contexts(&r, count); break;
        case HX_SECTION_METHODS: read_methods(&r, count); break;
        case HX_SECTION_NOTES: read_notes(&r, count); break;
        case HX_SECTION_ROUNDINGS: read_roundings(&r, count); break;
        case HX_SECTION_GUARDS: read_guards(&r, count); break;
        case HX_SECTION_ATTACHMENTS: read_attachments(&r, count); break;
        default: r.next = r.end; /* the SoCs are read already, and a later release may add optional sections */
        }
        hx_reader_expect(&r, r.next == r.end, "a section has bytes left over");
    }
    hx_reader_expect(&r, module->methods.count > 0, "it has no method");
    if (r.status != HX_OK || !check_data) return r.status;
    hx_data_check check;
    HX_TRY(hx_data_check_start(&check, module, part->file, error));
    return hx_data_check_finish(&check, error);
}
