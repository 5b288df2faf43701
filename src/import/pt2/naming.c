#include "import/pt2/naming.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_CODE_LENGTH = 160 };

/* The path of the innermost module, which is the last entry of a stack written as "key,path,class;key,path,class". */
static const char *module_path(hx_arena *arena, const char *stack) {
    const char *entry = strrchr(stack, ';'), *path = strchr(entry ? entry : stack, ',');
    return path ? hx_arena_text(arena, path + 1, strcspn(path + 1, ",")) : "";
}

static bool is_inside_torch(const char *path, size_t length) {
    static const char *const folders[] = {"/torch/nn/", "/torch/_", "/torch/functional.py", "/torch/utils/",
                                          "/torch/fx/"};
    for (size_t i = 0; i < HX_COUNT(folders); i++)
        if (memmem(path, length, folders[i], strlen(folders[i]))) return true;
    return path[0] == '<';
}

const char *hx_source_line(hx_arena *arena, const char *trace) {
    static const char opening[] = "File \"", closing[] = "\", line ";
    const char *path = NULL, *path_end = NULL;
    bool is_own = false;
    for (const char *frame = strstr(trace, opening); frame; frame = strstr(frame, opening)) {
        frame += strlen(opening);
        const char *end = strstr(frame, closing);
        if (!end) break;
        bool own = !is_inside_torch(frame, (size_t)(end - frame));
        if (is_own && !own) continue;
        path = frame;
        path_end = end;
        is_own = own;
    }
    if (!path) return "";
    const char *file = path_end;
    while (file > path && file[-1] != '/' && file[-1] != '\\') file--;
    const char *code = path_end + strcspn(path_end, "\n");
    code += strspn(code, "\n ");
    size_t length = strncmp(code, opening, strlen(opening)) == 0 ? 0 : strcspn(code, "\n");
    if (length > MAX_CODE_LENGTH)
        for (length = MAX_CODE_LENGTH; length > 0 && (code[length] & 0xc0) == 0x80;) length--; /* keep UTF-8 whole */
    return hx_arena_printf(arena, "%.*s:%ld%s%.*s", (int)(path_end - file), file,
                           strtol(path_end + strlen(closing), NULL, 10), length ? ": " : "", (int)length, code);
}

static int count_occurrences(const char *text, const char *part) {
    int count = 0;
    for (text = strstr(text, part); text; text = strstr(text + 1, part)) count++;
    return count;
}

/* A traceback has one `forward` frame for each module, and one more for an autograd.Function. So the node is in a
 * Function if `forward` follows a call of `apply`, and there are more `forward` frames than modules. When hexcast's
 * Python package does the export, it marks such nodes explicitly with _BackwardMark. */
bool hx_is_in_autograd_function(const hx_json *node) {
    const hx_json *metadata = hx_json_member(node, "metadata");
    const char *trace = hx_json_text(hx_json_member(metadata, "stack_trace")), *call = strstr(trace, ".apply(");
    int modules = 1 + count_occurrences(hx_json_text(hx_json_member(metadata, "nn_module_stack")), ";");
    if (strstr(trace, "_BackwardMark.apply(")) return true;
    return call && strstr(call, ", in forward\n") && count_occurrences(trace, ", in forward\n") > modules;
}

const hx_source *hx_read_source(hx_schema_reader *reader, hx_arena *lasting, const hx_json *node,
                                const char *first_result) {
    static const char prefix[] = "torch.ops.";
    const hx_json *metadata = hx_json_member(node, "metadata"), *name = hx_json_member(node, "name");
    hx_source source = {.op = hx_schema_keep(reader, lasting, hx_schema_member(reader, node, "target", HX_JSON_TEXT)),
                        .module = module_path(lasting, hx_json_text(hx_json_member(metadata, "nn_module_stack"))),
                        .location = hx_source_line(lasting, hx_json_text(hx_json_member(metadata, "stack_trace")))};
    if (strncmp(source.op, prefix, strlen(prefix)) == 0) source.op += strlen(prefix);
    source.name = name ? hx_schema_keep(reader, lasting, name) : first_result ? first_result : source.op;
    return hx_schema_allocated(
        reader, source.module && source.location ? hx_arena_copy(lasting, &source, 1, sizeof source) : NULL);
}

typedef struct tree_walk {
    hx_schema_reader *reader;
    hx_arena *lasting;
    const hx_json *tuple_fields;
    hx_exported_port *next, *end;
} tree_walk;

/* The names of a container's children, or NULL. */
static const hx_json *child_names(const tree_walk *walk, const hx_json *tree) {
    const hx_json *names = hx_json_member(tree, "context");
    const char *text = hx_json_text(names);
    const hx_json *fields = hx_json_member(hx_json_member(walk->tuple_fields, text), "field_names");
    if (fields) return fields;
    if (*text && hx_json_parse(walk->reader->arena, text, strlen(text), &names, NULL) == HX_NO_MEMORY)
        hx_schema_allocated(walk->reader, NULL);
    /* A data class lists the fields that it has, and then those that are None. */
    return hx_json_is(hx_json_item(names, 0), HX_JSON_ARRAY) ? hx_json_item(names, 0) : names;
}

static void name_leaves(tree_walk *walk, const hx_json *tree, const char *path, bool is_named) {
    if (!hx_json_member(tree, "type")) {
        while (walk->next < walk->end && walk->next->kind != HX_PORT_USER) walk->next++;
        if (walk->next < walk->end) walk->next++->alias = is_named ? path : NULL;
        return;
    }
    const hx_json *children = hx_json_member(tree, "children_spec"), *names = child_names(walk, tree);
    size_t count = hx_json_length(children);
    for (size_t i = 0; i < count; i++) {
        const char *name = hx_json_length(names) == count ? hx_json_text(hx_json_item(names, i)) : "";
        const char *dot = path[0] ? "." : "";
        char *child = name[0] ? hx_arena_printf(walk->lasting, "%s%s%s", path, dot, name)
                              : hx_arena_printf(walk->lasting, "%s%s%zu", path, dot, i);
        if (hx_schema_allocated(walk->reader, child))
            name_leaves(walk, hx_json_item(children, i), child, is_named || name[0]);
    }
}

void hx_name_outputs(hx_schema_reader *reader, hx_arena *lasting, const hx_json *tuple_fields, hx_exported *exported) {
    if (!exported->output_tree[0] || !exported->graph.outputs.count) return;
    const hx_json *spec = hx_schema_parse(reader, reader->arena, exported->output_tree, strlen(exported->output_tree));
    tree_walk walk = {reader, lasting, tuple_fields, exported->outputs,
                      exported->outputs + exported->graph.outputs.count};
    if (hx_json_length(spec) == 2) name_leaves(&walk, hx_json_item(spec, 1), "", false);
}
