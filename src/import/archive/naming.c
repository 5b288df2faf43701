#include "import/archive/naming.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_CODE_LENGTH = 160 };

/* The last entry of "key,path,class;key,path,class" is the innermost module. */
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

/* The innermost frame of a Python traceback that is in the model's own code, failing that the innermost of all. */
static const char *source_line(hx_arena *arena, const char *trace) {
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

const hx_source *hx_read_source(hx_schema_reader *reader, hx_arena *lasting, json_object *node,
                                const char *first_result) {
    static const char prefix[] = "torch.ops.";
    json_object *metadata = hx_schema_optional(node, "metadata"), *name = hx_schema_optional(node, "name");
    hx_source source = {.op =
                            hx_schema_keep(reader, lasting, hx_schema_member(reader, node, "target", json_type_string)),
                        .module = module_path(lasting, hx_schema_text(hx_schema_optional(metadata, "nn_module_stack"))),
                        .location = source_line(lasting, hx_schema_text(hx_schema_optional(metadata, "stack_trace")))};
    if (strncmp(source.op, prefix, strlen(prefix)) == 0) source.op += strlen(prefix);
    source.name = name ? hx_schema_keep(reader, lasting, name) : first_result ? first_result : source.op;
    return hx_schema_allocated(
        reader, source.module && source.location ? hx_arena_copy(lasting, &source, 1, sizeof source) : NULL);
}

typedef struct tree_walk {
    hx_schema_reader *reader;
    hx_arena *lasting;
    json_object *tuple_fields;
    hx_exported_port *next, *end;
} tree_walk;

/* The names of a container's children, or NULL. The caller puts the result. */
static json_object *child_names(const tree_walk *walk, json_object *tree) {
    json_object *context = hx_schema_optional(tree, "context");
    json_object *fields =
        hx_schema_optional(hx_schema_optional(walk->tuple_fields, hx_schema_text(context)), "field_names");
    if (fields) return json_object_get(fields);
    json_object *names = json_object_is_type(context, json_type_string) ? json_tokener_parse(hx_schema_text(context))
                                                                        : json_object_get(context);
    /* A data class lists the fields that it has, and then those that are None. */
    json_object *first = hx_schema_length(names) ? json_object_array_get_idx(names, 0) : NULL;
    if (!json_object_is_type(first, json_type_array)) return names;
    json_object_get(first);
    json_object_put(names);
    return first;
}

static void name_leaves(tree_walk *walk, json_object *tree, const char *path, bool is_named) {
    if (!hx_schema_optional(tree, "type")) {
        while (walk->next < walk->end && walk->next->kind != HX_PORT_USER) walk->next++;
        if (walk->next < walk->end) walk->next++->alias = is_named ? path : NULL;
        return;
    }
    json_object *children = hx_schema_optional(tree, "children_spec"), *names = child_names(walk, tree);
    size_t count = hx_schema_length(children);
    for (size_t i = 0; i < count; i++) {
        const char *name = hx_schema_length(names) == count ? hx_schema_text(json_object_array_get_idx(names, i)) : "";
        const char *dot = path[0] ? "." : "";
        char *child = name[0] ? hx_arena_printf(walk->lasting, "%s%s%s", path, dot, name)
                              : hx_arena_printf(walk->lasting, "%s%s%zu", path, dot, i);
        if (hx_schema_allocated(walk->reader, child))
            name_leaves(walk, json_object_array_get_idx(children, i), child, is_named || name[0]);
    }
    json_object_put(names);
}

void hx_name_outputs(hx_schema_reader *reader, hx_arena *lasting, json_object *tuple_fields, hx_exported *exported) {
    if (!exported->output_tree[0]) return;
    json_object *spec = hx_schema_parse(reader, exported->output_tree, strlen(exported->output_tree));
    tree_walk walk = {reader, lasting, tuple_fields, exported->outputs,
                      exported->outputs + exported->graph.outputs.count};
    if (hx_schema_length(spec) == 2) name_leaves(&walk, json_object_array_get_idx(spec, 1), "", false);
    json_object_put(spec);
}
