/* Graphs are read through the builder, so a file can hold only what the shape rules accept. */
#include <limits.h>

#include "hxp/layout.h"
#include "hxp/reader.h"
#include "ir/builder.h"

typedef struct graph_reader {
    hx_reader *r;
    hx_builder *b;
    hx_graph_kind kind;
    HX_LIST(hx_value *) defined;
} graph_reader;

/* Passes a failure of the builder on to the reader. */
static bool is_good(graph_reader *g) {
    if (hx_reader_ok(g->r) && !hx_builder_ok(g->b)) {
        g->r->status = g->b->status == HX_NO_MEMORY ? HX_NO_MEMORY : HX_BAD_FILE;
        if (g->r->error) hx_error_set(g->r->error, g->r->status, "cannot rebuild its graph: %s", g->r->error->message);
    }
    return hx_reader_ok(g->r);
}

static hx_shape read_shape(hx_reader *r) {
    hx_shape shape = {(int)hx_read_number(r, HX_MAX_RANK)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = (int64_t)hx_read_number(r, HX_MAX_ELEMENTS);
    return hx_reader_expect(r, hx_shape_is_valid(&shape), "a shape is too large") ? shape : HX_SCALAR_SHAPE;
}

/* Only a constant's encoding may have a compact form, or lack its scales. */
static const hx_quant *read_encoding(hx_reader *r, bool is_constant) {
    uint64_t reference = hx_read_number(r, r->encoding_count);
    const hx_quant *quant = reference ? &r->encodings[reference - 1] : NULL;
    bool is_plain = !quant || hx_quant_is_plain(quant);
    return hx_reader_expect(r, is_plain || (is_constant && quant->axis >= 0), "a tensor has a weight's encoding")
               ? quant
               : NULL;
}

static hx_type read_type(hx_reader *r, bool is_constant) {
    hx_type type = {(hx_dtype)hx_read_number(r, HX_DTYPE_COUNT - 1)};
    type.shape = read_shape(r);
    type.quant = read_encoding(r, is_constant);
    return type;
}

static const hx_source *read_source(hx_reader *r) {
    uint64_t reference = hx_read_number(r, r->source_count);
    return reference ? &r->sources[reference - 1] : NULL;
}

/* Reads an origin step whose kind is already set. False if it does not fit a tensor of the shape `before`. */
static bool read_step(hx_reader *r, const hx_shape *before, hx_origin_step *step) {
    const hx_shape *after = &step->shape;
    step->shape = read_shape(r);
    if (step->kind == HX_STEP_RESHAPE) return hx_shape_count(before) >= hx_shape_count(after);
    if (after->rank != before->rank || after->rank == 0) return false;
    if (step->kind == HX_STEP_SCALE) {
        step->axes[0] = (int)hx_read_number(r, after->rank - 1);
        step->factors = hx_read_floats(r, after->dims[step->axes[0]]);
        return hx_shape_equal(before, after);
    }
    for (int i = 0, seen = 0; i < after->rank; i++) {
        int axis = step->axes[i] = (int)hx_read_number(r, after->rank - 1);
        if (seen >> axis & 1 || before->dims[axis] != after->dims[i]) return false;
        seen |= 1 << axis;
    }
    return true;
}

static const hx_origin_step *read_steps(hx_reader *r, const hx_shape *shape) {
    const hx_origin_step *first = NULL, **link = &first;
    for (uint64_t kind = hx_read_number(r, HX_STEP_SCALE + 1); kind; kind = hx_read_number(r, HX_STEP_SCALE + 1)) {
        hx_origin_step *step = hx_reader_alloc(r, 1, sizeof *step);
        if (!step) break;
        step->kind = (hx_step_kind)(kind - 1);
        hx_reader_expect(r, read_step(r, shape, step), "an origin does not fit its value");
        shape = &step->shape;
        *link = step;
        link = &step->next;
    }
    return first;
}

/* Gives a value the next number, by which later nodes refer to it, and reads its origins. */
static void define(graph_reader *g, hx_value *value) {
    if (!HX_PUSH(&g->b->scratch, &g->defined, value)) hx_builder_fail_memory(g->b);
    if (!is_good(g)) return;
    const hx_origin **link = &value->origins;
    for (const hx_source *source = read_source(g->r); source; source = read_source(g->r)) {
        hx_origin *origin = hx_reader_alloc(g->r, 1, sizeof *origin);
        if (!origin) break;
        origin->source = source;
        origin->output = (int)hx_read_number(g->r, INT_MAX);
        origin->steps = read_steps(g->r, &value->type.shape);
        *link = origin;
        link = &origin->next;
    }
}

static hx_value *read_optional_value(graph_reader *g) {
    uint64_t reference = hx_read_number(g->r, g->defined.count);
    return reference ? g->defined.items[reference - 1] : NULL;
}

static hx_value *read_value(graph_reader *g) {
    hx_value *value = read_optional_value(g);
    return hx_reader_expect(g->r, value != NULL, "an operand is missing") ? value : &g->b->poison;
}

static hx_value *read_constant(graph_reader *g, uint64_t role, const char *name, hx_type type) {
    hx_reader *r = g->r;
    hx_stored_blob blob = hx_read_blob(r);
    bool is_narrow = role != HX_CONSTANT, is_whole = blob.data && (!type.quant || type.quant->scales);
    bool may_be_absent = g->kind == HX_PARTITION_BODY && !r->module->cpu_twin;
    hx_reader_expect(r, !is_narrow || (type.dtype == HX_F32 && !type.quant && type.shape.rank >= 2),
                     "a 16-bit weight is no matrix");
    if (!hx_reader_expect(r, blob.size == hx_type_bytes(&type) / (1 + is_narrow) && (is_whole || may_be_absent),
                          "some data is missing"))
        return &g->b->poison;
    if (!is_whole) return hx_add_absent_constant(g->b, name, type, blob.hash);
    if (!is_narrow) return hx_add_constant(g->b, name, type, blob.data, hx_file_of(r, &blob));
    hx_value *value = hx_add_narrow_constant(g->b, name, type.shape, role == HX_NARROW_FLOAT16 ? HX_F16 : HX_BF16,
                                             blob.data, hx_file_of(r, &blob));
    value->meets_bfloat16 = role == HX_NARROW_MEETS_BFLOAT16;
    return value;
}

static hx_value *add_zeroed_variable(hx_builder *b, hx_role role, const char *name, hx_type type) {
    hx_blob *zeros = hx_blob_create_zeros(b->arena.host, hx_type_bytes(&type));
    if (!zeros) return hx_builder_fail_memory(b);
    hx_value *value = hx_add_variable(b, role, name, type, zeros->data, zeros);
    value->starts_as_zeros = true;
    hx_blob_release(zeros);
    return value;
}

static hx_value *read_variable(graph_reader *g, hx_role role, const char *name, hx_type type) {
    const hx_stored_blob *blob = hx_read_optional_blob(g->r);
    size_t bytes = hx_type_bytes(&type);
    if (!hx_reader_expect(g->r, blob ? blob->size == bytes && blob->data : bytes > 0, "some data is missing"))
        return &g->b->poison;
    return blob ? hx_add_variable(g->b, role, name, type, blob->data, hx_file_of(g->r, blob))
                : add_zeroed_variable(g->b, role, name, type);
}

static hx_value *read_leaf(graph_reader *g) {
    hx_reader *r = g->r;
    uint64_t role = hx_read_number(r, HX_NARROW_MEETS_BFLOAT16);
    bool is_constant = role == HX_CONSTANT || role >= HX_NARROW_FLOAT16;
    const char *name = hx_read_optional_text(r);
    hx_type type = read_type(r, is_constant);
    if (!hx_reader_expect(r, role != HX_COMPUTED, "a value has no role") ||
        !hx_reader_expect(r, name || is_constant || g->kind != HX_METHOD_GRAPH, "a name is missing"))
        return &g->b->poison;
    if (role == HX_INPUT) return hx_add_input(g->b, name, type);
    return is_constant ? read_constant(g, role, name, type) : read_variable(g, (hx_role)role, name, type);
}

static void read_attributes(hx_reader *r, hx_op op, hx_attr *attr) {
    const hx_field *field = hx_op_describe(op)->fields;
    for (size_t left = hx_read_count(r); left && hx_reader_expect(r, field->name, "an unknown attribute");
         left--, field++) {
        int length = (int)hx_read_number(r, field->count);
        for (int i = 0; i < length; i++) hx_field_set(field, attr, i, hx_read_signed(r, INT64_MIN, INT64_MAX));
    }
}

static const hx_graph *read_body(hx_reader *r, hx_graph_kind kind) {
    hx_graph *body = hx_read_graph(r, kind);
    if (!body || hx_ir_adopt(&r->module->ir, body)) return body;
    r->status = hx_fail_memory(r->error);
    return NULL;
}

static size_t read_context(hx_reader *r) {
    uint64_t context = hx_read_number(r, r->module->contexts.count);
    hx_reader_expect(r, context != 0, "a partition has no context");
    return context - 1;
}

static void read_short_graphs(hx_reader *r, hx_opaque *opaque) {
    size_t count = hx_read_count(r);
    hx_short_graph *graphs = hx_reader_alloc(r, count, sizeof *graphs);
    if (!graphs) return;
    for (size_t i = 0; i < count && hx_reader_ok(r); i++) {
        graphs[i].name = hx_read_text(r);
        graphs[i].length = (int64_t)hx_read_number(r, INT64_MAX);
        graphs[i].context = read_context(r);
    }
    opaque->short_graphs = graphs;
    opaque->short_graph_count = count;
}

static void read_partition(hx_reader *r, bool has_lengths, hx_opaque *opaque) {
    opaque->context = read_context(r);
    if (has_lengths) read_short_graphs(r, opaque);
    opaque->body = read_body(r, HX_PARTITION_BODY);
}

static void read_types(hx_reader *r, const hx_node_spec *spec, hx_opaque *opaque) {
    size_t results = hx_read_count(r);
    hx_reader_expect(r, results <= HX_MANY, "too many results");
    hx_type *types = hx_reader_alloc(r, spec->input_count + results, sizeof *types);
    if (!types) return;
    opaque->types = types;
    opaque->operand_count = spec->input_count;
    opaque->result_count = (int)results;
    for (int i = 0; i < spec->input_count; i++) types[i] = hx_real_type(&spec->in[i]->type);
    for (size_t i = 0; i < results; i++) types[spec->input_count + i] = read_type(r, false);
}

static void read_foreign_partition(hx_reader *r, const hx_node_spec *spec, hx_opaque *opaque) {
    hx_reader_expect(r, !r->module->cpu_twin, "a partition has no twin");
    opaque->context = read_context(r);
    read_types(r, spec, opaque);
    for (int i = 0; i < spec->input_count; i++)
        hx_reader_expect(r, !spec->in[i]->type.quant, "a partition without a body reads an encoded tensor");
}

static void read_custom_op(hx_reader *r, const hx_node_spec *spec, hx_opaque *opaque) {
    read_types(r, spec, opaque);
    opaque->custom = hx_read_custom_op(r, opaque);
    if (hx_read_number(r, 1)) opaque->body = read_body(r, HX_CUSTOM_OP_BODY);
}

static const hx_opaque *read_opaque(graph_reader *g, const hx_node_spec *spec) {
    hx_reader *r = g->r;
    uint64_t stored_kind = hx_read_number(r, HX_STORED_PARTITION_WITH_LENGTHS);
    hx_opaque_kind kind = stored_kind == HX_STORED_CUSTOM_OP ? HX_OPAQUE_CUSTOM : HX_OPAQUE_NPU;
    hx_reader_expect(r, g->kind < (kind == HX_OPAQUE_CUSTOM ? HX_CUSTOM_OP_BODY : HX_PARTITION_BODY),
                     "bodies are nested too deeply");
    hx_opaque *opaque = hx_reader_alloc(r, 1, sizeof *opaque);
    if (!opaque) return NULL;
    *opaque = (hx_opaque){kind, hx_read_text(r)};
    if (kind == HX_OPAQUE_CUSTOM)
        read_custom_op(r, spec, opaque);
    else if (stored_kind == HX_STORED_FOREIGN_PARTITION)
        read_foreign_partition(r, spec, opaque);
    else
        read_partition(r, stored_kind == HX_STORED_PARTITION_WITH_LENGTHS, opaque);
    return hx_reader_ok(r) ? opaque : NULL;
}

static const hx_sources *read_sources(hx_reader *r) {
    const hx_sources *first = NULL, **link = &first;
    for (const hx_source *source = read_source(r); source; source = read_source(r)) {
        hx_sources *entry = hx_reader_alloc(r, 1, sizeof *entry);
        if (!entry) break;
        entry->source = source;
        *link = entry;
        link = &entry->next;
    }
    return first;
}

static void read_node(graph_reader *g) {
    hx_reader *r = g->r;
    hx_attr attr = {.slice = {{0}}};
    hx_node_spec spec = {(hx_op)hx_read_number(r, HX_OP_COUNT - 1), .attr = &attr};
    size_t operands = hx_read_count(r);
    spec.input_count = hx_reader_expect(r, operands <= HX_MANY, "too many operands") ? (int)operands : 0;
    hx_value **in = (hx_value **)hx_builder_scratch(g->b, spec.input_count, sizeof *in);
    for (int i = 0; in && i < spec.input_count; i++) in[i] = read_value(g);
    if (!is_good(g)) return;
    spec.in = in;
    read_attributes(r, spec.op, &attr);
    if (spec.op == HX_OP_OPAQUE)
        spec.opaque = read_opaque(g, &spec);
    else
        spec.quant = read_encoding(r, false);
    g->b->sources = read_sources(r);

    size_t most_results = spec.opaque ? hx_opaque_result_count(spec.opaque) : HX_MAX_RESULTS;
    hx_value **out = (hx_value **)hx_builder_scratch(g->b, most_results, sizeof *out);
    int results = in && out && is_good(g) ? hx_emit_node(g->b, &spec, out) : 0;
    for (int i = 0; i < results; i++) define(g, out[i]);
}

hx_graph *hx_read_graph(hx_reader *r, hx_graph_kind kind) {
    hx_builder b;
    hx_builder_init(&b, &r->module->ir, r->error);
    b.verbatim = true;
    graph_reader g = {r, &b, kind};
    /* is_good comes first, so a builder failure on a list's last item also stops the reading. */
    for (size_t left = hx_read_count(r); is_good(&g) && left; left--) define(&g, read_leaf(&g));
    for (size_t left = hx_read_count(r); is_good(&g) && left; left--) read_node(&g);
    for (size_t left = hx_read_count(r); is_good(&g) && left; left--) hx_add_output(&b, read_value(&g));
    for (size_t i = 0; i < b.variables.count && is_good(&g); i++) {
        hx_value *update = read_optional_value(&g);
        if (update) hx_set_update(&b, b.variables.items[i].value, update);
    }
    hx_graph *graph = NULL;
    if (is_good(&g))
        r->status = hx_builder_finish(&b, &graph);
    else
        hx_builder_discard(&b);
    return graph;
}
