#include "ir/builder.h"

#include <inttypes.h>
#include <string.h>

#include "ir/constant.h"

/* Constants up to this size live in the graph's arena, and are merged when equal. */
#define SMALL_CONSTANT_BYTES 256
/* Folding may expand small constants, such as a mask, up to this size. A larger result is computed at run time. */
#define LARGEST_GROWN_CONSTANT_BYTES ((size_t)16 << 20)
#define LARGEST_EXPANDED_CONSTANT_BYTES ((size_t)4 << 20)
/* A 16-bit matrix stays narrow if it has this many elements, and is at least this long each way. */
#define FEWEST_NARROW_ELEMENTS 65536
#define FEWEST_NARROW_FILTER_ELEMENTS 16384
#define SHORTEST_NARROW_SIDE 16
/* After folding, a mapped operand larger than this is paged out. */
#define LARGEST_RESIDENT_OPERAND_BYTES ((size_t)256 << 10)

void hx_builder_init(hx_builder *b, hx_ir *ir, hx_error *error) {
    static const float zero = 0;
    *b = (hx_builder){
        .ir = ir, .real = HX_F32, .error = error, .arena.host = ir->arena.host, .scratch.host = ir->arena.host};
    b->known_nodes.arena = b->known_constants.arena = b->widened.arena = &b->scratch;
    b->poison = (hx_value){.role = HX_CONSTANT, .type.dtype = HX_F32, .data = &zero};
}

hx_value *hx_builder_fail(hx_builder *b, hx_status code, const char *format, ...) {
    if (hx_builder_ok(b)) {
        va_list arguments;
        va_start(arguments, format);
        hx_error_vset(b->error, code, format, arguments);
        va_end(arguments);
        b->status = code;
    }
    return &b->poison;
}

static void *allocate(hx_builder *b, hx_arena *arena, size_t count, size_t size) {
    void *memory = hx_arena_alloc(arena, count, size);
    if (!memory) hx_builder_fail_memory(b);
    return memory;
}

void *hx_builder_scratch(hx_builder *b, size_t count, size_t size) { return allocate(b, &b->scratch, count, size); }

bool hx_builder_afford(hx_builder *b, const hx_type *type) {
    if (b->most_constant_bytes && hx_type_bytes(type) > b->most_constant_bytes - b->constant_bytes)
        hx_builder_fail(b, HX_UNSUPPORTED,
                        "a constant of %s takes the model's folded constants over the limit of %" PRIu64
                        " MB; store it in a buffer",
                        hx_type_text(type).text, b->most_constant_bytes / HX_MEGABYTE);
    else
        b->constant_bytes += hx_type_bytes(type);
    return hx_builder_ok(b);
}

/* NULL if the builder has failed, now or before. */
static hx_value *new_value(hx_builder *b, hx_role role, const char *name, const hx_type *type) {
    if (hx_builder_ok(b)) b->status = hx_type_check(type, b->error);
    hx_value *value = hx_builder_ok(b) ? allocate(b, &b->arena, 1, sizeof *value) : NULL;
    if (!value) return NULL;
    *value = (hx_value){.id = b->values.count, .role = role, .name = name};
    value->type = (hx_type){type->dtype, {.rank = type->shape.rank}, type->quant};
    for (int i = 0; i < type->shape.rank; i++) value->type.shape.dims[i] = type->shape.dims[i];
    if (HX_PUSH(&b->scratch, &b->values, value)) return value;
    hx_builder_fail_memory(b);
    return NULL;
}

/* Allocates uninitialised memory for the value's contents. */
static void *add_storage(hx_builder *b, hx_value *value) {
    if (!hx_builder_afford(b, &value->type)) return NULL;
    void *data = NULL;
    if (hx_bytes(value) <= SMALL_CONSTANT_BYTES) {
        data = allocate(b, &b->arena, 1, hx_bytes(value));
    } else {
        value->blob = hx_blob_create(b->arena.host, hx_bytes(value));
        if (value->blob)
            data = value->blob->data;
        else
            hx_builder_fail_memory(b);
    }
    value->data = data;
    return data;
}

static hx_value *new_stored_value(hx_builder *b, hx_role role, const char *name, const hx_type *type, const void *data,
                                  hx_blob *blob) {
    hx_value *value = new_value(b, role, name, type);
    if (!value) return &b->poison;
    if (blob && data) {
        value->data = data;
        value->blob = hx_blob_retain(blob);
        return value;
    }
    void *copy = add_storage(b, value);
    if (!copy) return &b->poison;
    if (data)
        memcpy(copy, data, hx_bytes(value));
    else
        memset(copy, 0, hx_bytes(value));
    return value;
}

hx_value *hx_add_input(hx_builder *b, const char *name, hx_type type) {
    hx_value *value = new_value(b, HX_INPUT, name, &type);
    return value && HX_PUSH(&b->arena, &b->inputs, value) ? value : hx_builder_fail_memory(b);
}

void hx_add_output(hx_builder *b, hx_value *value) {
    value = hx_widen(b, value);
    if (hx_builder_ok(b) && !HX_PUSH(&b->arena, &b->outputs, value)) hx_builder_fail_memory(b);
}

hx_value *hx_add_variable(hx_builder *b, hx_role role, const char *name, hx_type type, const void *data,
                          hx_blob *blob) {
    hx_value *value = new_stored_value(b, role, name, &type, data, blob);
    if (!hx_builder_ok(b)) return value;
    value->result = (int)b->variables.count;
    return HX_PUSH(&b->arena, &b->variables, (hx_variable){value}) ? value : hx_builder_fail_memory(b);
}

void hx_set_update(hx_builder *b, hx_value *variable, hx_value *update) {
    update = hx_widen(b, update);
    if (!hx_builder_ok(b)) return;
    if ((variable->role != HX_STATE && variable->role != HX_PARAMETER) ||
        !hx_type_equal(&variable->type, &update->type))
        hx_builder_fail(b, HX_BAD_MODEL, "%s cannot update %s: the target must be a variable of the same type",
                        hx_type_text(&update->type).text, hx_type_text(&variable->type).text);
    else
        b->variables.items[variable->result].update = update == variable ? NULL : update;
}

hx_value *hx_add_constant(hx_builder *b, const char *name, hx_type type, const void *data, hx_blob *blob) {
    if (hx_builder_ok(b)) b->status = hx_type_check(&type, b->error);
    if (!hx_builder_ok(b)) return &b->poison;
    size_t bytes = hx_type_bytes(&type);
    if (name || !data || b->verbatim || bytes > SMALL_CONSTANT_BYTES)
        return new_stored_value(b, HX_CONSTANT, name, &type, data, blob);

    uint64_t key =
        hx_hash(data, bytes, hx_hash(type.shape.dims, (size_t)type.shape.rank * sizeof(int64_t), type.dtype));
    hx_value *known = hx_table_get(&b->known_constants, key);
    if (known && hx_type_equal(&known->type, &type) && memcmp(known->data, data, bytes) == 0) return known;
    hx_value *value = new_stored_value(b, HX_CONSTANT, NULL, &type, data, blob);
    return hx_builder_ok(b) && hx_table_put(&b->known_constants, key, value) ? value : hx_builder_fail_memory(b);
}

hx_value *hx_new_constant(hx_builder *b, hx_type type, void **out_data) {
    hx_value *value = new_stored_value(b, HX_CONSTANT, NULL, &type, NULL, NULL);
    *out_data = hx_builder_ok(b) ? (void *)value->data : NULL;
    return value;
}

static void hold_narrow(hx_value *value, hx_dtype dtype, const void *data, hx_blob *blob) {
    value->narrow_data = data;
    value->narrow_dtype = dtype;
    value->blob = hx_blob_retain(blob);
}

hx_value *hx_add_narrow_constant(hx_builder *b, const char *name, hx_shape shape, hx_dtype dtype, const void *data,
                                 hx_blob *blob) {
    hx_value *value = new_value(b, HX_CONSTANT, name, &(hx_type){HX_F32, shape});
    if (!value) return &b->poison;
    hold_narrow(value, dtype, data, blob);
    return value;
}

static void page_out(const hx_value *constant) {
    if (hx_held_bytes(constant) > LARGEST_RESIDENT_OPERAND_BYTES)
        hx_blob_page_out(constant->blob, hx_held_data(constant), hx_held_bytes(constant));
}

hx_value *hx_widen(hx_builder *b, hx_value *value) {
    if (!hx_builder_ok(b) || !hx_is_narrow(value)) return value;
    hx_value *wide = hx_table_get(&b->widened, value->id);
    if (wide) return wide;
    wide = new_value(b, HX_CONSTANT, value->name, &value->type);
    float *reals = wide ? add_storage(b, wide) : NULL;
    if (!reals || !hx_table_put(&b->widened, value->id, wide)) return hx_builder_fail_memory(b);
    hx_read_reals(value, 0, (size_t)hx_count(value), reals);
    page_out(value);
    return wide;
}

hx_value *hx_add_absent_constant(hx_builder *b, const char *name, hx_type type, uint64_t content_hash) {
    hx_value *value = new_value(b, HX_CONSTANT, name, &type);
    if (!value) return &b->poison;
    value->content_hash = content_hash;
    return value;
}

static uint64_t hash_node(const hx_node_spec *spec, const hx_inferred *inferred) {
    uint64_t hash = hx_attr_hash(spec->op, &inferred->attr, spec->op);
    for (int i = 0; i < spec->input_count; i++) hash = hx_hash(&spec->in[i]->id, sizeof spec->in[i]->id, hash);
    const hx_quant *quant = inferred->types[0].quant;
    return quant ? hx_hash(quant->scales, quant->scale_count * sizeof(float), hash) : hash;
}

static bool is_same_node(const hx_node *node, const hx_node_spec *spec, const hx_inferred *inferred) {
    if (node->op != spec->op || node->input_count != spec->input_count) return false;
    for (int i = 0; i < spec->input_count; i++)
        if (node->in[i] != spec->in[i]) return false;
    return hx_attr_equal(node->op, &node->attr, &inferred->attr) &&
           hx_type_equal(&node->out[0]->type, &inferred->types[0]);
}

/* Makes a node, but does not yet add it to the graph or set its results' producer. NULL on failure. */
static hx_node *new_node(hx_builder *b, const hx_node_spec *spec, const hx_inferred *inferred) {
    if (++b->made_nodes > HX_MAX_NODES) {
        hx_builder_fail(b, HX_UNSUPPORTED, "the graph grows over the limit of %d nodes; export the model in parts",
                        HX_MAX_NODES);
        return NULL;
    }
    hx_node *node = allocate(b, &b->arena, 1, sizeof *node);
    hx_value **ends = (hx_value **)allocate(b, &b->arena, (size_t)spec->input_count + inferred->count, sizeof *ends);
    if (!node || !ends) return NULL;
    *node = (hx_node){.op = spec->op,
                      .input_count = spec->input_count,
                      .output_count = inferred->count,
                      .in = ends,
                      .out = ends + spec->input_count,
                      .attr = inferred->attr,
                      .opaque = spec->opaque,
                      .sources = b->sources,
                      .constraint = b->constraint};
    for (int i = 0; i < spec->input_count; i++) node->in[i] = spec->in[i];
    for (int i = 0; i < inferred->count; i++) {
        node->out[i] = new_value(b, HX_COMPUTED, NULL, hx_inferred_type(spec, inferred, i));
        if (!node->out[i]) return NULL;
    }
    return node;
}

static bool should_fold(const hx_builder *b, const hx_node *node) {
    if (b->verbatim || node->opaque || !b->ir->fold) return false;
    const hx_value *result = node->out[0];
    if (hx_count(result) == 0) return true;
    bool keeps_encoding = hx_op_has(node->op, HX_MOVES) && hx_quant_equal(node->in[0]->type.quant, result->type.quant);
    if (hx_node_is_quantized(node) && !keeps_encoding) return false;
    size_t operand_bytes = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!hx_is_constant(node->in[i]) || !hx_held_data(node->in[i])) return false;
        operand_bytes += hx_bytes(node->in[i]);
    }
    if (node->op == HX_OP_EXPAND) return hx_bytes(result) <= HX_MAX(operand_bytes, LARGEST_EXPANDED_CONSTANT_BYTES);
    return hx_bytes(result) <= HX_MAX(2 * operand_bytes, LARGEST_GROWN_CONSTANT_BYTES);
}

static bool is_worth_narrowing(const hx_builder *b, const hx_value *value) {
    int rank = hx_rank(value);
    if (!b->ir->keeps_narrow || value->type.dtype != HX_F32 || rank < 2) return false;
    if (rank > 2) return b->ir->prefers_narrow && hx_count(value) >= FEWEST_NARROW_FILTER_ELEMENTS;
    return hx_count(value) >= FEWEST_NARROW_ELEMENTS &&
           HX_MIN(hx_dim(value, 0), hx_dim(value, 1)) >= SHORTEST_NARROW_SIDE;
}

/* Whether the node only widens or rearranges 16-bit constants, into a tensor that is worth holding narrow. */
static bool stays_narrow(const hx_builder *b, const hx_node *node) {
    const hx_value *x = node->in[0];
    if (!is_worth_narrowing(b, node->out[0])) return false;
    if (node->op == HX_OP_CAST) return x->blob && (x->type.dtype == HX_F16 || x->type.dtype == HX_BF16);
    for (int i = 0; i < node->input_count; i++)
        if (!hx_is_narrow(node->in[i]) || node->in[i]->narrow_dtype != x->narrow_dtype) return false;
    return node->op == HX_OP_RESHAPE || node->op == HX_OP_PERMUTE || node->op == HX_OP_SLICE ||
           node->op == HX_OP_CONCAT;
}

/* Folds a node that rearranges narrow constants, by folding the same node on 16-bit tensors. */
static void rearrange_narrow(hx_builder *b, const hx_node *node) {
    size_t count = (size_t)node->input_count + 1;
    hx_value *copies = hx_builder_scratch(b, count, sizeof *copies);
    hx_value **ends = (hx_value **)hx_builder_scratch(b, count, sizeof *ends);
    if (!copies || !ends) return;
    hx_node twin = *node;
    twin.in = ends;
    twin.out = ends + node->input_count;
    for (size_t i = 0; i < count; i++) {
        const hx_value *end = i + 1 < count ? node->in[i] : node->out[0];
        copies[i] = (hx_value){.type = {node->in[0]->narrow_dtype, end->type.shape}, .data = end->narrow_data};
        ends[i] = &copies[i];
    }
    hx_value *result = twin.out[0];
    void *data = add_storage(b, result);
    if (!data) return;
    b->status = b->ir->fold(b->arena.host, &twin, &data, b->error);
    hold_narrow(node->out[0], result->type.dtype, data, result->blob);
    hx_blob_release(result->blob);
}

static void compute(hx_builder *b, const hx_node *node) {
    void *results[HX_MAX_RESULTS];
    for (int i = 0; i < node->output_count; i++) results[i] = add_storage(b, node->out[i]);
    if (hx_builder_ok(b) && hx_count(node->out[0])) b->status = b->ir->fold(b->arena.host, node, results, b->error);
}

static void fold(hx_builder *b, hx_node *node) {
    for (int i = 0; i < node->output_count; i++) node->out[i]->role = HX_CONSTANT;
    hx_value *result = node->out[0];
    const hx_value *x = node->in[0];
    bool is_narrow = stays_narrow(b, node);
    if (is_narrow && (node->op == HX_OP_CAST || node->op == HX_OP_RESHAPE)) {
        hold_narrow(result, hx_held_dtype(x), hx_held_data(x), x->blob);
    } else if (node->op == HX_OP_RESHAPE && x->blob && x->data && hx_is_constant(x)) {
        result->data = x->data;
        result->blob = hx_blob_retain(x->blob);
    } else {
        (is_narrow ? rearrange_narrow : compute)(b, node);
        for (int i = 0; i < node->input_count; i++) page_out(node->in[i]);
    }
}

static bool reads_narrow(const hx_node *node, int operand) {
    if (operand != 1) return operand == 0 && hx_is_coded_lookup(node);
    if (node->op != HX_OP_CONV) return node->op == HX_OP_LINEAR;
    return node->attr.window.groups == 1 && hx_dim(node->in[1], -1) >= SHORTEST_NARROW_SIDE;
}

static void append_node(hx_builder *b, hx_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (!reads_narrow(node, i)) node->in[i] = hx_widen(b, node->in[i]);
    node->id = b->nodes.count;
    for (int i = 0; i < node->output_count; i++) {
        node->out[i]->producer = node;
        node->out[i]->result = i;
    }
    if (!HX_PUSH(&b->arena, &b->nodes, node)) hx_builder_fail_memory(b);
}

/* NULL on failure. Folded nodes are remembered too, so a weight that is used many times is transformed only once. */
static const hx_node *find_or_add_node(hx_builder *b, const hx_node_spec *spec) {
    for (int i = 0; i < spec->input_count; i++)
        if (!spec->in[i] || spec->in[i] == &b->poison)
            hx_builder_fail(b, HX_INTERNAL, "operand %d of %s is missing", i, hx_op_name(spec->op));
    if (!hx_builder_ok(b)) return NULL;
    hx_inferred inferred;
    b->status = hx_infer(spec, &inferred, b->error);
    if (!hx_builder_ok(b)) return NULL;

    bool reusable = !b->verbatim && !spec->opaque;
    uint64_t key = reusable ? hash_node(spec, &inferred) : 0;
    const hx_node *known = reusable ? hx_table_get(&b->known_nodes, key) : NULL;
    if (known && is_same_node(known, spec, &inferred)) return known;

    hx_node *node = new_node(b, spec, &inferred);
    if (!node) return NULL;
    if (should_fold(b, node))
        fold(b, node);
    else
        append_node(b, node);
    if (hx_builder_ok(b) && reusable && !hx_table_put(&b->known_nodes, key, node)) hx_builder_fail_memory(b);
    return hx_builder_ok(b) ? node : NULL;
}

int hx_emit_node(hx_builder *b, const hx_node_spec *spec, hx_value **out) {
    hx_node_spec adapted = *spec;
    int expanded = b->adapt && hx_builder_ok(b) ? b->adapt(b, &adapted, out) : 0;
    if (expanded && hx_builder_ok(b)) return expanded;
    const hx_node *node = find_or_add_node(b, &adapted);
    if (node) {
        for (int i = 0; i < node->output_count; i++) out[i] = node->out[i];
        return node->output_count;
    }
    bool has_two = spec->op == HX_OP_TOPK || hx_op_has(spec->op, HX_SELECTS) ||
                   (spec->op == HX_OP_MAX_POOL && spec->attr && spec->attr->window.with_indices);
    size_t count = spec->opaque ? hx_opaque_result_count(spec->opaque) : 1u + has_two;
    for (size_t i = 0; i < count; i++) out[i] = &b->poison;
    return 0;
}

hx_value *hx_emit(hx_builder *b, hx_op op, hx_value *const *in, int input_count, const hx_attr *attr) {
    hx_value *out[HX_MAX_RESULTS];
    hx_emit_node(b, &(hx_node_spec){op, in, input_count, attr}, out);
    return out[0];
}

void hx_emit_like(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out) {
    hx_node_spec spec = hx_spec_of(node, in);
    hx_emit_node(b, &spec, out);
}

/* A node is live if it is an assertion or a result of it is used. So one backward pass finds all live nodes. */
static bool is_live(const hx_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (node->out[i]->use_count) return true;
    return hx_is_assertion(node);
}

static void count_uses(hx_builder *b) {
    for (size_t i = 0; i < b->outputs.count; i++) b->outputs.items[i]->use_count++;
    for (size_t i = 0; i < b->variables.count; i++)
        if (b->variables.items[i].update) b->variables.items[i].update->use_count++;
    for (size_t n = b->nodes.count; n-- > 0;) {
        const hx_node *node = b->nodes.items[n];
        if (!is_live(node)) continue;
        for (int i = 0; i < node->input_count; i++) node->in[i]->use_count++;
    }
}

static void keep_live(hx_builder *b, hx_graph *graph) {
    for (size_t i = 0; i < b->nodes.count; i++) {
        hx_node *node = b->nodes.items[i];
        if (!is_live(node)) continue;
        node->id = graph->node_count++;
        graph->nodes[node->id] = node;
    }
    for (size_t i = 0; i < b->values.count; i++) {
        hx_value *value = b->values.items[i];
        bool stays = value->role == HX_INPUT || value->role == HX_STATE || value->role == HX_PARAMETER;
        if (stays || value->use_count || (value->producer && is_live(value->producer))) {
            value->id = graph->value_count++;
            graph->values[value->id] = value;
        } else {
            hx_blob_release(value->blob);
        }
    }
}

hx_status hx_builder_finish(hx_builder *b, hx_graph **out_graph) {
    *out_graph = NULL;
    hx_graph *graph = allocate(b, &b->arena, 1, sizeof *graph);
    hx_value **values = (hx_value **)allocate(b, &b->arena, b->values.count, sizeof *values);
    if (!graph || !values || !hx_builder_ok(b)) {
        hx_builder_discard(b);
        return b->status;
    }
    *graph = (hx_graph){.ir = b->ir,
                        .arena = b->arena,
                        .values = values,
                        .nodes = b->nodes.items,
                        .inputs = b->inputs.items,
                        .input_count = b->inputs.count,
                        .outputs = b->outputs.items,
                        .output_count = b->outputs.count,
                        .variables = b->variables.items,
                        .variable_count = b->variables.count};
    count_uses(b);
    keep_live(b, graph);
    hx_arena_free(&b->scratch);
    *out_graph = graph;
    return HX_OK;
}

void hx_builder_discard(hx_builder *b) {
    for (size_t i = 0; i < b->values.count; i++) hx_blob_release(b->values.items[i]->blob);
    b->values.count = 0;
    hx_arena_free(&b->arena);
    hx_arena_free(&b->scratch);
}
