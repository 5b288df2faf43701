#include "import/pt2/trees.h"

#include <string.h>

#include "formats/json.h"

/* Writes an annotated copy of a tree. Its leaves correspond, in order, to the user's inputs or outputs in
 * `arguments`. */
typedef struct annotator {
    hx_schema_reader *reader;
    const hx_json *tuple_fields;
    const hx_exported_port *ports;
    hx_argument_list arguments;
    bool names_tensors;
    int next;
    hx_buffer out;
} annotator;

/* Writes a key, preceded by a comma unless it is the object's first. */
static void put_key(annotator *a, const char *key) {
    if (!a->out.failed && a->out.data[a->out.size - 1] != '{') hx_buffer_append(&a->out, ",", 1);
    hx_json_write_string(&a->out, key);
    hx_buffer_append(&a->out, ":", 1);
}

static void put(annotator *a, const char *key, hx_json value) {
    put_key(a, key);
    hx_json_print(&a->out, &value);
}

static void annotate_leaf(annotator *a, const hx_argument *argument) {
    switch (argument->kind) {
    case HX_ARGUMENT_NONE: put(a, "value", (hx_json){HX_JSON_NULL}); break;
    case HX_ARGUMENT_BOOL: put(a, "value", (hx_json){HX_JSON_BOOL, .integer = argument->integer}); break;
    case HX_ARGUMENT_INT: put(a, "value", (hx_json){HX_JSON_INT, .integer = argument->integer}); break;
    case HX_ARGUMENT_REAL: put(a, "value", (hx_json){HX_JSON_REAL, .real = argument->real}); break;
    case HX_ARGUMENT_TEXT: put(a, "value", (hx_json){HX_JSON_TEXT, .text = argument->text}); break;
    case HX_ARGUMENT_VALUE:
        if (argument->value->is_complex) put(a, "complex", (hx_json){HX_JSON_BOOL, .integer = true});
        if (!a->names_tensors) break;
        if (argument->value->is_tensor)
            put(a, "name", (hx_json){HX_JSON_TEXT, .text = argument->value->name});
        else if (argument->value->number.number >= 0) /* a symbolic integer, which keeps the sample's value */
            put(a, "value", (hx_json){HX_JSON_INT, .integer = argument->value->number.number});
        break;
    default: break;
    }
}

static void annotate_next_leaf(annotator *a) {
    while (a->next < a->arguments.count && a->ports[a->next].kind != HX_PORT_USER &&
           a->ports[a->next].kind != HX_PORT_FIXED)
        a->next++;
    if (a->next < a->arguments.count) annotate_leaf(a, &a->arguments.items[a->next++]);
}

/* The keys that this file adds. A .pte written by hexcast has them already, and they must not be written twice. */
static bool is_annotation(const char *key) {
    return strcmp(key, "name") == 0 || strcmp(key, "value") == 0 || strcmp(key, "complex") == 0;
}

/* Writes a node of the tree and its children. `names`, which may be NULL, names the children. */
static void write_node(annotator *a, const hx_json *node, const hx_json *names) {
    const hx_json *children = hx_json_member(node, "children_spec");
    hx_buffer_append(&a->out, "{", 1);
    for (size_t m = 0; hx_json_is(node, HX_JSON_OBJECT) && m < node->count; m++)
        if (&node->items[m] != children && !is_annotation(node->items[m].key))
            put(a, node->items[m].key, node->items[m]);
    put_key(a, "children_spec");
    hx_buffer_append(&a->out, "[", 1);
    for (size_t i = 0; i < hx_json_length(children); i++) {
        if (i) hx_buffer_append(&a->out, ",", 1);
        write_node(a, hx_json_item(children, i), NULL);
    }
    hx_buffer_append(&a->out, "]", 1);
    if (!hx_json_member(node, "type")) annotate_next_leaf(a);
    const hx_json *tuple = hx_json_member(a->tuple_fields, hx_json_text(hx_json_member(node, "context")));
    if (!names) names = hx_json_member(tuple, "field_names");
    if (names) put(a, "names", *names);
    hx_buffer_append(&a->out, "}", 1);
}

/* Returns an annotated copy of a tree spec, which is the JSON array [version, root]. */
static const char *annotated(annotator a, hx_arena *lasting, const char *tree, const hx_json *root_names) {
    const hx_json *spec = tree[0] ? hx_schema_parse(a.reader, a.reader->arena, tree, strlen(tree)) : NULL;
    if (!spec || hx_json_length(spec) != 2) return tree;
    a.out.host = lasting->host;
    hx_buffer_append(&a.out, "[", 1);
    hx_json_print(&a.out, &spec->items[0]);
    hx_buffer_append(&a.out, ",", 1);
    write_node(&a, &spec->items[1], root_names);
    hx_buffer_append(&a.out, "]", 1);
    const char *kept =
        hx_schema_allocated(a.reader, a.out.failed ? NULL : hx_arena_text(lasting, a.out.data, a.out.size));
    hx_buffer_free(&a.out);
    return kept ? kept : "";
}

static void collect_leaves(hx_schema_reader *reader, const hx_json *node, hx_tree_leaves *out) {
    if (!hx_json_member(node, "type") && !HX_PUSH(reader->arena, out, node)) hx_schema_allocated(reader, NULL);
    const hx_json *children = hx_json_member(node, "children_spec");
    for (size_t i = 0; i < hx_json_length(children); i++) collect_leaves(reader, hx_json_item(children, i), out);
}

hx_tree_leaves hx_read_leaves(hx_schema_reader *reader, const char *tree) {
    const hx_json *spec = tree && tree[0] ? hx_schema_parse(reader, reader->arena, tree, strlen(tree)) : NULL;
    hx_tree_leaves leaves = {0};
    if (hx_json_length(spec) == 2) collect_leaves(reader, hx_json_item(spec, 1), &leaves);
    return leaves;
}

void hx_annotate_trees(hx_schema_reader *reader, hx_arena *lasting, const hx_json *tuple_fields,
                       const hx_json *argument_names, hx_exported *exported) {
    annotator inputs = {reader, tuple_fields, exported->inputs, exported->graph.inputs, .names_tensors = true};
    annotator outputs = {reader, tuple_fields, exported->outputs, exported->graph.outputs};
    exported->input_tree = annotated(inputs, lasting, exported->input_tree, argument_names);
    exported->output_tree = annotated(outputs, lasting, exported->output_tree, NULL);
}
