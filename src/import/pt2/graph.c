#include "import/pt2/graph.h"

#include <string.h>

#include "import/pt2/naming.h"
#include "import/pt2/schema.h"
#include "import/pt2/subclasses.h"
#include "import/pt2/trees.h"

enum { OLDEST_SCHEMA = 7, NEWEST_SCHEMA = 8 };

/* The state for reading one graph or subgraph, each of which has its own names. */
typedef struct scope {
    hx_schema_reader *reader;
    hx_arena *lasting;
    hx_exported *exported;
    const hx_json *json;
    hx_table values;
} scope;

static void read_graph(scope *outer, const hx_json *json, hx_exported_graph *graph);

static hx_declared *declare(scope *s, const hx_json *name, bool is_tensor) {
    hx_schema_reader *reader = s->reader;
    hx_declared *value = hx_schema_allocated(reader, HX_NEW(reader->arena, hx_declared, 1));
    if (!value) return NULL;
    value->id = s->exported->value_count++;
    value->name = hx_schema_keep(reader, s->lasting, name);
    const hx_json *table = hx_json_member(s->json, is_tensor ? "tensor_values" : "sym_int_values");
    const hx_json *meta = hx_json_member(table, value->name);
    if (is_tensor)
        hx_schema_tensor(reader, meta, value);
    else
        value->number = meta ? hx_schema_size(reader, meta) : (hx_size){"", -1};
    return hx_schema_allocated(reader, hx_table_put_text(&s->values, value->name, value) ? value : NULL);
}

static hx_argument read_name(scope *s, const hx_json *name, bool is_tensor, bool defines) {
    hx_declared *value = defines ? declare(s, name, is_tensor) : hx_table_get_text(&s->values, hx_json_text(name));
    if (value) return (hx_argument){"", HX_ARGUMENT_VALUE, .value = value};
    hx_schema_malformed(s->reader, hx_json_text(name));
    return (hx_argument){"", HX_ARGUMENT_NONE};
}

static hx_argument read_variant(scope *s, const char *kind, const hx_json *json, bool defines);

static hx_argument read_argument(scope *s, const hx_json *json, bool defines) {
    const hx_json *contents = NULL;
    const char *kind = hx_schema_variant(json, &contents);
    return read_variant(s, kind, contents, defines);
}

/* Reads a list whose items are all of `kind`, such as "as_int". If `kind` is NULL, each item names its own kind. */
static hx_argument_list read_list(scope *s, const char *kind, const hx_json *json, bool defines) {
    size_t count = hx_json_length(json);
    hx_argument *items = hx_schema_allocated(s->reader, HX_NEW(s->reader->arena, hx_argument, count));
    if (!items) return (hx_argument_list){0};
    for (size_t i = 0; i < count; i++) {
        const hx_json *item = hx_json_item(json, i);
        items[i] = kind ? read_variant(s, kind, item, defines) : read_argument(s, item, defines);
    }
    return (hx_argument_list){items, (int)count};
}

/* A dictionary is a list of arguments that have its keys as their names. */
static hx_argument_list read_dictionary(scope *s, const hx_json *json, bool defines) {
    size_t count = hx_json_is(json, HX_JSON_OBJECT) ? json->count : 0;
    hx_argument *items = hx_schema_allocated(s->reader, HX_NEW(s->reader->arena, hx_argument, count));
    if (!items) return (hx_argument_list){0};
    for (size_t i = 0; i < count; i++) {
        const hx_json *member = &json->items[i];
        items[i] = read_argument(s, member, defines);
        items[i].name = hx_schema_keep(s->reader, s->reader->arena, &(hx_json){HX_JSON_TEXT, .text = member->key});
    }
    return (hx_argument_list){items, (int)count};
}

static hx_argument read_subgraph(scope *s, const hx_json *json) {
    hx_exported_graph *graph = hx_schema_allocated(s->reader, HX_NEW(s->reader->arena, hx_exported_graph, 1));
    if (!graph) return (hx_argument){"", HX_ARGUMENT_NONE};
    read_graph(s, hx_schema_member(s->reader, json, "graph", HX_JSON_OBJECT), graph);
    return (hx_argument){"", HX_ARGUMENT_GRAPH, .graph = graph};
}

static bool is(const char *kind, const char *name) { return strcmp(kind, name) == 0; }

static hx_argument read_variant(scope *s, const char *kind, const hx_json *json, bool defines) {
    static const char *const lists[][2] = {{"as_tensors", "as_tensor"},   {"as_ints", "as_int"},
                                           {"as_floats", "as_float"},     {"as_bools", "as_bool"},
                                           {"as_strings", "as_string"},   {"as_sym_ints", NULL},
                                           {"as_sym_floats", NULL},       {"as_sym_bools", NULL},
                                           {"as_optional_tensors", NULL}, {"as_nested_tensors", "as_tensors"},
                                           {"as_int_lists", "as_ints"},   {"as_float_lists", "as_floats"}};
    if (is(kind, "as_tensor")) return read_name(s, hx_json_member(json, "name"), true, defines);
    if (is(kind, "as_name")) return read_name(s, json, false, defines);
    if (is(kind, "as_int")) return (hx_argument){"", HX_ARGUMENT_INT, .integer = hx_json_int(json)};
    if (is(kind, "as_bool")) return (hx_argument){"", HX_ARGUMENT_BOOL, .integer = hx_json_int(json) != 0};
    /* Newer releases write infinities and NaN as strings. */
    if (is(kind, "as_float")) return (hx_argument){"", HX_ARGUMENT_REAL, .real = hx_json_real(json)};
    if (is(kind, "as_complex"))
        return (hx_argument){
            "", HX_ARGUMENT_COMPLEX,
            .parts = {hx_json_real(hx_json_member(json, "real")), hx_json_real(hx_json_member(json, "imag"))}};
    if (is(kind, "as_none")) return (hx_argument){"", HX_ARGUMENT_NONE};
    for (size_t i = 0; i < HX_COUNT(lists); i++)
        if (is(kind, lists[i][0]))
            return (hx_argument){"", HX_ARGUMENT_LIST, .list = read_list(s, lists[i][1], json, defines)};
    if (is(kind, "as_sym_int") || is(kind, "as_sym_float") || is(kind, "as_sym_bool") || is(kind, "as_optional_tensor"))
        return read_argument(s, json, defines);
    if (is(kind, "as_string") || is(kind, "as_operator"))
        return (hx_argument){"", HX_ARGUMENT_TEXT, .text = hx_schema_keep(s->reader, s->reader->arena, json)};
    if (is(kind, "as_string_to_argument"))
        return (hx_argument){"", HX_ARGUMENT_LIST, .list = read_dictionary(s, json, defines)};
    if (is(kind, "as_graph")) return read_subgraph(s, json);
    if (is(kind, "as_device") || is(kind, "as_memory_format") ||
        (is(kind, "as_layout") && hx_json_int(json) == HX_STRIDED_LAYOUT))
        return (hx_argument){"", HX_ARGUMENT_PLACEMENT};

    hx_dtype dtype;
    const char *unsupported;
    if (is(kind, "as_scalar_type") && hx_schema_dtype(json, &dtype, &unsupported))
        return (hx_argument){"", HX_ARGUMENT_DTYPE, .dtype = dtype};
    return (hx_argument){"", HX_ARGUMENT_OTHER};
}

static hx_argument_list flattened(hx_schema_reader *reader, hx_argument_list list) {
    HX_LIST(hx_argument) flat = {0};
    for (int i = 0; i < list.count; i++) {
        hx_argument_list part = {&list.items[i], 1};
        if (list.items[i].kind == HX_ARGUMENT_LIST) part = flattened(reader, list.items[i].list);
        for (int j = 0; j < part.count; j++)
            if (!HX_PUSH(reader->arena, &flat, part.items[j])) hx_schema_allocated(reader, NULL);
    }
    return (hx_argument_list){flat.items, (int)flat.count};
}

static void read_node(scope *s, const hx_json *json, hx_exported_node *node) {
    hx_schema_reader *reader = s->reader;
    const hx_json *inputs = hx_schema_member(reader, json, "inputs", HX_JSON_ARRAY);
    size_t count = hx_json_length(inputs);
    node->inputs.items = hx_schema_allocated(reader, HX_NEW(reader->arena, hx_argument, count));
    for (size_t i = 0; reader->status == HX_OK && i < count; i++) {
        const hx_json *input = hx_json_item(inputs, i);
        hx_argument argument = read_argument(s, hx_schema_member(reader, input, "arg", HX_JSON_OBJECT), false);
        argument.name = hx_schema_keep(reader, reader->arena, hx_json_member(input, "name"));
        node->inputs.items[node->inputs.count++] = argument;
    }
    node->outputs =
        flattened(reader, read_list(s, NULL, hx_schema_member(reader, json, "outputs", HX_JSON_ARRAY), true));
    bool has_result = node->outputs.count > 0 && node->outputs.items[0].kind == HX_ARGUMENT_VALUE;
    node->has_own_backward = hx_is_in_autograd_function(json);
    node->source = hx_read_source(reader, s->lasting, json, has_result ? node->outputs.items[0].value->name : NULL);
}

static void read_graph(scope *outer, const hx_json *json, hx_exported_graph *graph) {
    hx_schema_reader *reader = outer->reader;
    scope s = {reader, outer->lasting, outer->exported, json, {.arena = reader->arena}};
    graph->inputs = read_list(&s, NULL, hx_schema_member(reader, json, "inputs", HX_JSON_ARRAY), true);
    const hx_json *nodes = hx_schema_member(reader, json, "nodes", HX_JSON_ARRAY);
    graph->node_count = hx_json_length(nodes);
    graph->nodes = hx_schema_allocated(reader, HX_NEW(reader->arena, hx_exported_node, graph->node_count));
    for (size_t i = 0; reader->status == HX_OK && i < graph->node_count; i++)
        read_node(&s, hx_json_item(nodes, i), &graph->nodes[i]);
    graph->outputs = read_list(&s, NULL, hx_schema_member(reader, json, "outputs", HX_JSON_ARRAY), false);
    if (reader->status == HX_OK) hx_find_needed(graph);
}

static hx_exported_port *read_ports(scope *s, const hx_json *signature, const char *key, int count) {
    static const struct {
        const char *variant, *target;
        hx_port_kind kind;
    } kinds[] = {{"user_input", "", HX_PORT_USER},
                 {"user_output", "", HX_PORT_USER},
                 {"loss_output", "", HX_PORT_USER},
                 {"gradient_to_parameter", "", HX_PORT_USER},
                 {"gradient_to_user_input", "", HX_PORT_USER},
                 {"token", "", HX_PORT_TOKEN},
                 {"constant_input", "name", HX_PORT_FIXED},
                 {"parameter", "parameter_name", HX_PORT_PARAMETER},
                 {"buffer", "buffer_name", HX_PORT_BUFFER},
                 {"tensor_constant", "tensor_constant_name", HX_PORT_CONSTANT},
                 {"buffer_mutation", "buffer_name", HX_PORT_UPDATED_WEIGHT},
                 {"parameter_mutation", "parameter_name", HX_PORT_UPDATED_WEIGHT},
                 {"user_input_mutation", "user_input_name", HX_PORT_UPDATED_INPUT}};
    const hx_json *specs = hx_schema_member(s->reader, signature, key, HX_JSON_ARRAY);
    if (hx_json_length(specs) != (size_t)count) hx_schema_malformed(s->reader, key);
    hx_exported_port *ports = hx_schema_allocated(s->reader, HX_NEW(s->reader->arena, hx_exported_port, (size_t)count));
    for (int i = 0; s->reader->status == HX_OK && i < count; i++) {
        const hx_json *spec = NULL;
        const char *variant = hx_schema_variant(hx_json_item(specs, (size_t)i), &spec);
        ports[i] = (hx_exported_port){HX_PORT_OTHER, ""};
        for (size_t k = 0; k < HX_COUNT(kinds); k++)
            if (is(variant, kinds[k].variant))
                ports[i] = (hx_exported_port){
                    kinds[k].kind, hx_schema_keep(s->reader, s->lasting, hx_json_member(spec, kinds[k].target))};
    }
    return ports;
}

static void read_constraints(hx_schema_reader *reader, const hx_json *root, hx_exported *out) {
    const hx_json *guards = hx_json_member(root, "guards_code");
    for (size_t i = 0; i < hx_json_length(guards); i++)
        if (!HX_PUSH(reader->arena, &out->guards, hx_schema_keep(reader, reader->arena, hx_json_item(guards, i))))
            hx_schema_allocated(reader, NULL);

    const hx_json *ranges = hx_schema_member(reader, root, "range_constraints", HX_JSON_OBJECT);
    if (!ranges) return;
    for (size_t i = 0; i < ranges->count; i++) {
        const hx_json *member = &ranges->items[i];
        const hx_json *lowest = hx_json_member(member, "min_val"), *highest = hx_json_member(member, "max_val");
        hx_size_range range = {hx_arena_text(reader->arena, member->key, strlen(member->key)),
                               lowest ? hx_json_int(lowest) : INT64_MIN, highest ? hx_json_int(highest) : INT64_MAX};
        if (!range.symbol || !HX_PUSH(reader->arena, &out->ranges, range)) hx_schema_allocated(reader, NULL);
    }
}

static void read_program(hx_schema_reader *reader, hx_arena *lasting, const hx_json *root, hx_exported *out) {
    const hx_json *version = hx_json_member(root, "torch_version");
    out->torch_version = version ? hx_schema_keep(reader, lasting, version) : "2.4 or older";
    const hx_json *schema = hx_schema_member(reader, root, "schema_version", HX_JSON_OBJECT);
    int major = (int)hx_json_int(hx_schema_member(reader, schema, "major", HX_JSON_INT));
    if (reader->status == HX_OK && (major < OLDEST_SCHEMA || major > NEWEST_SCHEMA))
        reader->status = hx_fail(reader->error, HX_VERSION_SKEW,
                                 "PyTorch %s wrote it in export schema %d, and this hexcast reads schemas %d to %d; %s",
                                 out->torch_version, major, OLDEST_SCHEMA, NEWEST_SCHEMA,
                                 major < OLDEST_SCHEMA ? "export it with PyTorch 2.5 or later" : "update hexcast");

    scope s = {reader, lasting, out};
    const hx_json *module = hx_schema_member(reader, root, "graph_module", HX_JSON_OBJECT);
    read_graph(&s, hx_schema_member(reader, module, "graph", HX_JSON_OBJECT), &out->graph);
    const hx_json *signature = hx_schema_member(reader, module, "signature", HX_JSON_OBJECT);
    out->inputs = read_ports(&s, signature, "input_specs", out->graph.inputs.count);
    out->outputs = read_ports(&s, signature, "output_specs", out->graph.outputs.count);
    read_constraints(reader, root, out);

    const hx_json *calls = hx_json_member(module, "module_call_graph");
    const hx_json *trees = hx_json_length(calls) ? hx_json_member(hx_json_item(calls, 0), "signature") : NULL;
    out->input_tree = hx_schema_keep(reader, lasting, hx_json_member(trees, "in_spec"));
    out->output_tree = hx_schema_keep(reader, lasting, hx_json_member(trees, "out_spec"));
    if (reader->status != HX_OK) return;
    const hx_json *tuple_fields = hx_json_member(module, "treespec_namedtuple_fields");
    hx_name_outputs(reader, lasting, tuple_fields, out);
    hx_annotate_trees(reader, lasting, tuple_fields, hx_json_member(trees, "forward_arg_names"), out);
}

hx_status hx_read_exported(hx_span json, hx_arena *arena, hx_arena *lasting, hx_exported *out, hx_error *error) {
    *out = (hx_exported){0};
    hx_schema_reader reader = {arena, HX_OK, error};
    hx_arena tree = {.host = arena->host};
    const hx_json *root = hx_schema_parse(&reader, &tree, json.data, json.size);
    if (reader.status == HX_OK) read_program(&reader, lasting, root, out);
    hx_arena_free(&tree);
    HX_TRY(reader.status);
    HX_TRY(hx_lift_subclass_parts(arena, lasting, out, error));
    hx_admit_float8_weights(out);
    return HX_OK;
}
