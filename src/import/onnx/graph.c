/* Reads ONNX's nodes as exported nodes. It resolves names, inlines the model's functions, and turns every tensor that
 * the file holds into a weight. */
#include "import/onnx/graph.h"

#include <string.h>

#include "import/onnx/ops/families.h"
#include "import/onnx/sources.h"

enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP_TYPE, NODE_ATTRIBUTE, NODE_DOMAIN = 7, NODE_OVERLOAD };
enum { FUNCTION_INPUT = 4, FUNCTION_OUTPUT, FUNCTION_NODE = 7, FUNCTION_OPSET = 9, FUNCTION_DEFAULT = 11 };
/* An attribute's fields, and the values of its field ATTRIBUTE_TYPE. */
enum { ATTRIBUTE_NAME = 1, FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS };
enum { ATTRIBUTE_TYPE = 20, ATTRIBUTE_REFERENCE, SPARSE_TENSOR };
enum { IS_FLOAT = 1, IS_INT, IS_STRING, IS_TENSOR, IS_GRAPH, IS_FLOATS, IS_INTS, IS_STRINGS, IS_SPARSE_TENSOR = 11 };

typedef HX_LIST(hx_exported_node) node_list;

static hx_argument_list listed(hx_onnx_arguments arguments) {
    return (hx_argument_list){arguments.items, (int)arguments.count};
}

static hx_argument named(const char *name, hx_declared *value) {
    return (hx_argument){name, value ? HX_ARGUMENT_VALUE : HX_ARGUMENT_NONE, .value = value};
}

static const char *checked(hx_onnx_reader *o, const char *text) {
    return hx_proto_allocated(&o->proto, text) && hx_proto_spend(&o->proto, strlen(text)) ? text : "";
}

static const char *canonical_domain(const char *domain) { return strcmp(domain, "ai.onnx") == 0 ? "" : domain; }

hx_table *hx_onnx_read_opsets(hx_onnx_reader *o, hx_message message, uint32_t number) {
    enum { DOMAIN_NAME = 1, VERSION };
    hx_proto_reader *r = &o->proto;
    hx_table *opsets = hx_proto_alloc(r, 1, sizeof *opsets);
    if (opsets) opsets->arena = r->arena;
    HX_EACH_FIELD(r, opset, message, number) {
        const char *domain = canonical_domain(hx_field_text(r, opset.bytes, DOMAIN_NAME));
        int *version = hx_proto_alloc(r, 1, sizeof *version);
        if (!version) break;
        *version = (int)HX_MIN((uint64_t)hx_field_int(r, opset.bytes, VERSION), INT32_MAX);
        hx_proto_allocated(r, hx_table_put_text(opsets, domain, version));
    }
    return opsets;
}

const char *hx_onnx_function_key(hx_onnx_reader *o, const char *domain, const char *name, const char *overload) {
    return checked(o, hx_arena_printf(o->proto.arena, "%s\n%s\n%s", canonical_domain(domain), name, overload));
}

/* What an optional input of a function stands for when the call omits it. */
static const hx_declared OMITTED;

static void define(hx_onnx_reader *o, hx_onnx_scope *scope, const char *name, const hx_declared *value) {
    if (!*name || !hx_proto_ok(&o->proto)) return;
    if (hx_table_get_text(&scope->names, name))
        hx_proto_fail(&o->proto, HX_BAD_MODEL, "the graph defines '%s' twice", name);
    else
        hx_proto_allocated(&o->proto, hx_table_put_text(&scope->names, name, (void *)(value ? value : &OMITTED)));
}

/* NULL for an omitted input. */
static hx_declared *look_up(hx_onnx_reader *o, const hx_onnx_scope *scope, const char *name) {
    for (; scope && *name && hx_proto_spend(&o->proto, 1); scope = scope->outer) {
        hx_declared *value = hx_table_get_text(&scope->names, name);
        if (value) return value == &OMITTED ? NULL : value;
    }
    if (*name) hx_proto_fail(&o->proto, HX_BAD_MODEL, "the graph reads '%s', which nothing before defines", name);
    return NULL;
}

hx_declared *hx_onnx_declare(hx_onnx_reader *o, hx_onnx_scope *scope, const char *name) {
    hx_declared *value = hx_proto_alloc(&o->proto, 1, sizeof *value);
    if (!value) return NULL;
    *value = (hx_declared){o->archive->exported.value_count++, name, .is_tensor = true, .infers_shape = true,
                           .infers_dtype = true};
    if (scope) define(o, scope, name, value);
    return value;
}

/* Makes a tensor an input of the main graph. Graphs and functions may use one name for several tensors. */
static hx_declared *add_weight(hx_onnx_reader *o, hx_stored *stored, const char *name, hx_port_kind kind) {
    enum { LITERAL_COUNT = 64 };
    hx_proto_reader *r = &o->proto;
    if (!stored) return NULL;
    int64_t count = stored->problem ? 0 : hx_shape_count(&stored->type.shape);
    bool is_float = hx_dtype_is_float(stored->type.dtype);
    stored->is_literal = is_float && kind == HX_PORT_PARAMETER ? stored->type.shape.rank == 0 : count <= LITERAL_COUNT;
    stored->name = checked(o, hx_arena_printf(o->lasting, "%s", name));
    while (hx_proto_ok(r) && hx_table_get_text(&o->weight_names, stored->name))
        stored->name = checked(o, hx_arena_printf(o->lasting, "%s#%zu", stored->name, o->inputs.count));
    hx_declared *value = hx_onnx_declare(o, NULL, stored->name);
    hx_exported_port port = {stored->is_literal ? HX_PORT_CONSTANT : kind, stored->name};
    return value && hx_proto_allocated(r, hx_table_put_text(&o->weight_names, stored->name, stored)) &&
                   HX_PROTO_PUSH(r, &o->archive->weights, stored) && HX_PROTO_PUSH(r, &o->input_ports, port) &&
                   HX_PROTO_PUSH(r, &o->inputs, named("", value))
               ? value
               : NULL;
}

static void add_initializer(hx_onnx_reader *o, hx_onnx_scope *scope, hx_stored *stored) {
    const char *name = stored ? stored->name : "";
    define(o, scope, name, add_weight(o, stored, name, HX_PORT_PARAMETER));
}

void hx_onnx_read_initializers(hx_onnx_reader *o, hx_onnx_scope *scope, hx_message graph) {
    HX_EACH_FIELD(&o->proto, tensor, graph, HX_GRAPH_INITIALIZER)
        add_initializer(o, scope, hx_onnx_read_tensor(&o->tensors, tensor.bytes));
    HX_EACH_FIELD(&o->proto, tensor, graph, HX_GRAPH_SPARSE)
        add_initializer(o, scope, hx_onnx_read_sparse_tensor(&o->tensors, tensor.bytes));
}

static bool descend(hx_onnx_reader *o) {
    if (++o->depth > HX_MAX_GRAPH_NESTING)
        hx_proto_fail(&o->proto, HX_UNSUPPORTED, "subgraphs and functions nest more than %d deep",
                      HX_MAX_GRAPH_NESTING);
    return hx_proto_ok(&o->proto);
}

static hx_exported_graph *read_subgraph(hx_onnx_reader *o, const hx_onnx_scope *outer, hx_message message) {
    hx_proto_reader *r = &o->proto;
    hx_exported_graph *graph = hx_proto_alloc(r, 1, sizeof *graph);
    if (!graph || !descend(o)) return NULL;
    hx_onnx_scope scope = *outer;
    scope.outer = outer;
    scope.names = (hx_table){.arena = r->arena};
    hx_onnx_read_initializers(o, &scope, message);
    hx_onnx_arguments inputs = {0};
    HX_EACH_FIELD(r, input, message, HX_GRAPH_INPUT) {
        const char *name = hx_field_text(r, input.bytes, HX_INFO_NAME);
        if (!hx_table_get_text(&scope.names, name))
            HX_PROTO_PUSH(r, &inputs, named("", hx_onnx_declare(o, &scope, name)));
    }
    graph->inputs = listed(inputs);
    hx_onnx_read_body(o, &scope, message, graph);
    o->depth--;
    return graph;
}

static hx_argument number_of(const char *name, uint64_t bits, bool is_float) {
    uint32_t narrow = (uint32_t)bits;
    float real;
    memcpy(&real, &narrow, sizeof real);
    return is_float ? (hx_argument){name, HX_ARGUMENT_REAL, .real = real}
                    : (hx_argument){name, HX_ARGUMENT_INT, .integer = (int64_t)bits};
}

static hx_argument read_list(hx_proto_reader *r, const char *name, hx_message attribute, uint32_t number) {
    hx_onnx_arguments items = {0};
    if (number == STRINGS) {
        HX_EACH_FIELD(r, item, attribute, number)
            HX_PROTO_PUSH(r, &items,
                          (hx_argument){"", HX_ARGUMENT_TEXT, .text = hx_proto_text(r, r->arena, item.bytes)});
    } else {
        HX_EACH_NUMBER(r, item, attribute, number, number == FLOATS ? 4 : 0)
            HX_PROTO_PUSH(r, &items, number_of("", item.bits, number == FLOATS));
    }
    return (hx_argument){name, HX_ARGUMENT_LIST, .list = listed(items)};
}

static hx_message find_attribute(hx_proto_reader *r, hx_message message, uint32_t number, const char *name) {
    HX_EACH_FIELD(r, attribute, message, number)
        if (strcmp(hx_field_text(r, attribute.bytes, ATTRIBUTE_NAME), name) == 0) return attribute.bytes;
    return (hx_message){0};
}

/* A tensor attribute becomes a weight that is named `result`. */
static hx_argument read_attribute(hx_onnx_reader *o, const hx_onnx_scope *scope, const char *name, hx_message attribute,
                                  const char *result) {
    hx_proto_reader *r = &o->proto;
    for (const char *reference; *(reference = hx_field_text(r, attribute, ATTRIBUTE_REFERENCE));) {
        attribute = find_attribute(r, scope->call, NODE_ATTRIBUTE, reference);
        if (!attribute.data) {
            attribute = find_attribute(r, scope->function, FUNCTION_DEFAULT, reference);
            break;
        }
        scope = scope->caller;
    }
    if (!attribute.data) return named(name, NULL);
    switch (hx_field_int(r, attribute, ATTRIBUTE_TYPE)) {
    case IS_FLOAT: return number_of(name, (uint64_t)hx_field_int(r, attribute, FLOAT), true);
    case IS_INT: return number_of(name, (uint64_t)hx_field_int(r, attribute, INT), false);
    case IS_STRING: return (hx_argument){name, HX_ARGUMENT_TEXT, .text = hx_field_text(r, attribute, STRING)};
    case IS_FLOATS: return read_list(r, name, attribute, FLOATS);
    case IS_INTS: return read_list(r, name, attribute, INTS);
    case IS_STRINGS: return read_list(r, name, attribute, STRINGS);
    case IS_GRAPH:
        return (hx_argument){name, HX_ARGUMENT_GRAPH,
                             .graph = read_subgraph(o, scope, hx_field_bytes(r, attribute, GRAPH))};
    case IS_TENSOR:
        return named(name, add_weight(o, hx_onnx_read_tensor(&o->tensors, hx_field_bytes(r, attribute, TENSOR)), result,
                                      HX_PORT_CONSTANT));
    case IS_SPARSE_TENSOR:
        attribute = hx_field_bytes(r, attribute, SPARSE_TENSOR);
        return named(name, add_weight(o, hx_onnx_read_sparse_tensor(&o->tensors, attribute), result, HX_PORT_CONSTANT));
    default: return (hx_argument){name, HX_ARGUMENT_OTHER};
    }
}

static hx_declared *read_input(hx_onnx_reader *o, const hx_onnx_scope *scope, hx_message name) {
    return look_up(o, scope, hx_proto_text(&o->proto, o->proto.arena, name));
}

/* Gives the node's inputs the names in `names`, which is as in hx_onnx_op. Any further ones are named by position. */
static void read_inputs(hx_onnx_reader *o, const hx_onnx_scope *scope, hx_message node, const char *names,
                        hx_onnx_arguments *out) {
    hx_proto_reader *r = &o->proto;
    hx_cursor input = {node, NODE_INPUT};
    for (size_t length; names[length = strcspn(names, " .")] != '.' && hx_next_field(r, &input);) {
        const char *name = checked(o, length ? hx_arena_text(r->arena, names, length)
                                             : hx_arena_printf(r->arena, "input %zu", out->count));
        HX_PROTO_PUSH(r, out, named(name, read_input(o, scope, input.bytes)));
        names += length + (names[length] == ' ');
    }
    size_t length = strcspn(names, " .");
    if (names[length] != '.') return;
    hx_onnx_arguments rest = {0};
    while (hx_next_field(r, &input)) HX_PROTO_PUSH(r, &rest, named("", read_input(o, scope, input.bytes)));
    const char *name = checked(o, hx_arena_text(r->arena, names, length));
    HX_PROTO_PUSH(r, out, (hx_argument){name, HX_ARGUMENT_LIST, .list = listed(rest)});
}

static void count_node(hx_onnx_reader *o) {
    if (++o->node_count > HX_MAX_NODES)
        hx_proto_fail(&o->proto, HX_UNSUPPORTED, "the graph is over the limit of %d nodes", HX_MAX_NODES);
}

static void read_node(hx_onnx_reader *o, hx_onnx_scope *scope, hx_message message, node_list *nodes);

static void inline_function(hx_onnx_reader *o, hx_onnx_scope *caller, hx_message call, const char *name,
                            hx_message function, node_list *nodes) {
    hx_proto_reader *r = &o->proto;
    hx_onnx_scope scope = {
        NULL, {.arena = r->arena}, hx_onnx_read_opsets(o, function, FUNCTION_OPSET), call, function, caller, name};
    if (!descend(o)) return;
    hx_cursor given = {call, NODE_INPUT}, result = {call, NODE_OUTPUT};
    HX_EACH_FIELD(r, input, function, FUNCTION_INPUT)
        define(o, &scope, hx_proto_text(r, r->arena, input.bytes),
               hx_next_field(r, &given) ? read_input(o, caller, given.bytes) : NULL);
    HX_EACH_FIELD(r, node, function, FUNCTION_NODE) {
        count_node(o);
        read_node(o, &scope, node.bytes, nodes);
    }
    HX_EACH_FIELD(r, output, function, FUNCTION_OUTPUT)
        if (hx_next_field(r, &result) && result.bytes.size)
            define(o, caller, hx_proto_text(r, r->arena, result.bytes), read_input(o, &scope, output.bytes));
    o->depth--;
}

/* Why the node cannot be translated, or NULL. */
static const char *find_refusal(hx_onnx_reader *o, const hx_exported_node *node, const char *domain) {
    if (strcmp(domain, "com.microsoft.nchwc") == 0)
        return "ONNX Runtime optimized this file for one processor. Use the original, or save it at the level "
               "ORT_ENABLE_EXTENDED";
    if (!node->onnx) return "hexcast has no translation for this op";
    if (*domain || (node->opset >= HX_OLDEST_OPSET && node->opset <= HX_NEWEST_OPSET)) return NULL;
    return checked(o, hx_arena_printf(o->proto.arena,
                                      "the file has opset %d, and hexcast reads %d to %d. Export again, or use "
                                      "onnx.version_converter",
                                      node->opset, HX_OLDEST_OPSET, HX_NEWEST_OPSET));
}

static void read_node(hx_onnx_reader *o, hx_onnx_scope *scope, hx_message message, node_list *nodes) {
    hx_proto_reader *r = &o->proto;
    const char *domain = canonical_domain(hx_field_text(r, message, NODE_DOMAIN));
    const char *type = hx_field_text(r, message, NODE_OP_TYPE), *name = hx_field_text(r, message, NODE_NAME);
    hx_cursor first = {message, NODE_OUTPUT};
    const char *result = hx_next_field(r, &first) ? hx_proto_text(r, r->arena, first.bytes) : "";
    if (!*name) name = *result ? result : type;
    if (scope->call_name)
        name = checked(o, hx_arena_printf(r->arena, "%s/%s", scope->call_name, name + (*name == '/')));
    const char *overload = o->functions.count ? hx_field_text(r, message, NODE_OVERLOAD) : NULL;
    const hx_message *function =
        overload ? hx_table_get_text(&o->functions, hx_onnx_function_key(o, domain, type, overload)) : NULL;
    if (function) {
        inline_function(o, scope, message, name, *function, nodes);
        return;
    }

    const char *op = checked(o, hx_arena_printf(o->lasting, "%s%s%s", domain, *domain ? "." : "", type));
    const int *opset = hx_proto_ok(r) ? hx_table_get_text(scope->opsets, domain) : NULL;
    hx_exported_node node = {hx_onnx_read_source(r, o->lasting, message, name, op), .is_onnx = true,
                             .onnx = hx_table_get_text(&o->ops, op), .opset = opset ? *opset : 0};
    node.refusal = find_refusal(o, &node, domain);
    hx_onnx_arguments inputs = {0}, outputs = {0};
    read_inputs(o, scope, message, node.onnx ? node.onnx->inputs : "", &inputs);
    HX_EACH_FIELD(r, attribute, message, NODE_ATTRIBUTE) {
        hx_argument read =
            read_attribute(o, scope, hx_field_text(r, attribute.bytes, ATTRIBUTE_NAME), attribute.bytes, result);
        HX_PROTO_PUSH(r, &inputs, read);
    }
    HX_EACH_FIELD(r, output, message, NODE_OUTPUT) {
        const char *text = hx_proto_text(r, r->arena, output.bytes);
        HX_PROTO_PUSH(r, &outputs, named("", *text ? hx_onnx_declare(o, scope, text) : NULL));
    }
    node.inputs = listed(inputs);
    node.outputs = listed(outputs);
    HX_PROTO_PUSH(r, nodes, node);
}

void hx_onnx_read_body(hx_onnx_reader *o, hx_onnx_scope *scope, hx_message graph, hx_exported_graph *out) {
    hx_proto_reader *r = &o->proto;
    node_list nodes = {0};
    hx_onnx_arguments outputs = {0};
    HX_EACH_FIELD(r, node, graph, HX_GRAPH_NODE) count_node(o);
    HX_EACH_FIELD(r, node, graph, HX_GRAPH_NODE) read_node(o, scope, node.bytes, &nodes);
    HX_EACH_FIELD(r, output, graph, HX_GRAPH_OUTPUT) {
        hx_declared *value = read_input(o, scope, hx_field_bytes(r, output.bytes, HX_INFO_NAME));
        if (!value) hx_proto_fail(r, HX_BAD_MODEL, "output %zu of the graph has no name", outputs.count);
        HX_PROTO_PUSH(r, &outputs, named("", value));
    }
    *out = (hx_exported_graph){out->inputs, listed(outputs), nodes.items, nodes.count};
    if (hx_proto_ok(r)) hx_find_needed(out);
}
