#include "import/archive/trees.h"

#include <string.h>

/* The leaves are, in order, those of the graph's inputs or outputs that the user sees. */
typedef struct annotator {
    hx_schema_reader *reader;
    json_object *tuple_fields;
    const hx_exported_port *ports;
    hx_argument_list arguments;
    bool names_tensors;
    int next;
} annotator;

/* Takes `value`, for which NULL is JSON's null. */
static void put(const annotator *a, json_object *node, const char *key, json_object *value) {
    if (json_object_object_add(node, key, value) == 0) return;
    json_object_put(value);
    hx_schema_allocated(a->reader, NULL);
}

static void put_new(const annotator *a, json_object *node, const char *key, json_object *value) {
    if (hx_schema_allocated(a->reader, value)) put(a, node, key, value);
}

static void annotate_leaf(const annotator *a, json_object *leaf, const hx_argument *argument) {
    switch (argument->kind) {
    case HX_ARGUMENT_NONE: put(a, leaf, "value", NULL); break;
    case HX_ARGUMENT_BOOL: put_new(a, leaf, "value", json_object_new_boolean(argument->integer != 0)); break;
    case HX_ARGUMENT_INT: put_new(a, leaf, "value", json_object_new_int64(argument->integer)); break;
    case HX_ARGUMENT_REAL: put_new(a, leaf, "value", json_object_new_double(argument->real)); break;
    case HX_ARGUMENT_TEXT: put_new(a, leaf, "value", json_object_new_string(argument->text)); break;
    case HX_ARGUMENT_VALUE:
        if (!a->names_tensors) break;
        if (argument->value->is_tensor)
            put_new(a, leaf, "name", json_object_new_string(argument->value->name));
        else if (argument->value->number.number >= 0) /* a symbolic integer, which keeps the sample's value */
            put_new(a, leaf, "value", json_object_new_int64(argument->value->number.number));
        break;
    default: break;
    }
}

static void annotate_node(annotator *a, json_object *node) {
    if (!json_object_is_type(node, json_type_object)) return;
    if (!hx_schema_optional(node, "type")) {
        while (a->next < a->arguments.count && a->ports[a->next].kind != HX_PORT_USER &&
               a->ports[a->next].kind != HX_PORT_FIXED)
            a->next++;
        if (a->next < a->arguments.count) annotate_leaf(a, node, &a->arguments.items[a->next++]);
        return;
    }
    json_object *tuple = hx_schema_optional(a->tuple_fields, hx_schema_text(hx_schema_optional(node, "context")));
    json_object *fields = hx_schema_optional(tuple, "field_names");
    if (fields) put(a, node, "names", json_object_get(fields));
    json_object *children = hx_schema_optional(node, "children_spec");
    for (size_t i = 0; i < hx_schema_length(children); i++) annotate_node(a, json_object_array_get_idx(children, i));
}

/* A spec is the pair of a version and the root. */
static const char *annotated(annotator a, hx_arena *lasting, const char *tree, json_object *root_names) {
    if (!tree[0]) return tree;
    json_object *spec = hx_schema_parse(a.reader, tree, strlen(tree));
    json_object *root = hx_schema_length(spec) == 2 ? json_object_array_get_idx(spec, 1) : NULL;
    annotate_node(&a, root);
    if (root_names && json_object_is_type(root, json_type_object)) put(&a, root, "names", json_object_get(root_names));
    const char *text = json_object_to_json_string_ext(spec, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
    const char *kept = hx_schema_allocated(a.reader, text ? hx_arena_text(lasting, text, strlen(text)) : NULL);
    json_object_put(spec);
    return kept ? kept : "";
}

void hx_annotate_trees(hx_schema_reader *reader, hx_arena *lasting, json_object *tuple_fields,
                       json_object *argument_names, hx_exported *exported) {
    annotator inputs = {reader, tuple_fields, exported->inputs, exported->graph.inputs, .names_tensors = true};
    annotator outputs = {reader, tuple_fields, exported->outputs, exported->graph.outputs};
    exported->input_tree = annotated(inputs, lasting, exported->input_tree, argument_names);
    exported->output_tree = annotated(outputs, lasting, exported->output_tree, NULL);
}
