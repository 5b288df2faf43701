#include "compiler/custom_ops.h"

#include <inttypes.h>
#include <stdlib.h>

#include "qnn/connection.h"

/* Followed by a method's name. Its text is the method's bodies_hash. */
#define BODIES_NOTE "bodies:"

static bool is_mapped_anywhere(const hx_module *module, const char *name) {
    for (size_t m = 0; m < module->methods.count; m++) {
        const hx_graph *graph = module->methods.items[m].graph;
        for (size_t i = 0; i < graph->node_count; i++)
            if (hx_is_package_op(graph->nodes[i]) && hx_names_op(name, graph->nodes[i]->opaque->name)) return true;
    }
    return false;
}

/* The "::" in a name of the form A::B, or NULL. */
static char *find_colons(char *name) {
    char *colons = strstr(name, "::");
    return colons && colons > name && colons[2] ? colons : NULL;
}

static hx_status parse_qnn_op(hx_compilation *c, const char *text, hx_error *error) {
    char *op = hx_arena_printf(&c->module.ir.arena, "%s", text);
    if (!op) return hx_fail_memory(error);
    char *equals = strchr(op, '='), *colons = equals ? find_colons(equals + 1) : NULL;
    if (colons) *equals = *colons = '\0';
    if (!colons || !find_colons(op))
        return hx_fail(error, HX_BAD_ARGUMENT, "--qnn-op takes NAMESPACE::OP=PACKAGE::TYPE, not '%s'", text);
    return HX_PUSH(&c->module.ir.arena, &c->qnn_ops, (hx_qnn_op){op, equals + 1, colons + 2}) ? HX_OK
                                                                                              : hx_fail_memory(error);
}

hx_status hx_parse_qnn_ops(hx_compilation *c, hx_error *error) {
    for (size_t i = 0; i < c->options.qnn_ops.count; i++) HX_TRY(parse_qnn_op(c, c->options.qnn_ops.items[i], error));
    if (c->qnn_ops.count && !c->target)
        return hx_fail(error, HX_BAD_ARGUMENT, "--qnn-op needs an SoC: add --soc, such as --soc SM8650");
    if (c->qnn_ops.count && !hx_has_op_package(c->module.op_packages, false))
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--qnn-op needs the package as built for this machine: add --op-package LIBRARY.so:PROVIDER");
    return HX_OK;
}

hx_status hx_note_custom_ops(hx_compilation *c, hx_error *error) {
    hx_arena *arena = &c->module.ir.arena;
    for (size_t i = 0; i < c->qnn_ops.count; i++)
        if (!is_mapped_anywhere(&c->module, c->qnn_ops.items[i].op))
            hx_warn(c, "--qnn-op %s matches nothing that the model needs; `hexcast inspect` lists its ops",
                    c->qnn_ops.items[i].op);
    for (size_t m = 0; m < c->module.methods.count; m++) {
        uint64_t hash = c->work[m].imported.bodies_hash;
        if (!hash) continue;
        hx_note note = {hx_arena_printf(arena, BODIES_NOTE "%s", c->module.methods.items[m].name),
                        hx_arena_printf(arena, "%016" PRIx64, hash)};
        if (!note.key || !note.text || !HX_PUSH(arena, &c->module.notes, note)) return hx_fail_memory(error);
    }
    return HX_OK;
}

hx_status hx_repeat_qnn_ops(hx_compilation *c, const hx_module *program, hx_error *error) {
    hx_arena *arena = &c->module.ir.arena;
    for (size_t i = 0; i < program->custom_ops.count; i++) {
        const hx_custom_op *custom = program->custom_ops.items[i];
        if (!custom->package) continue;
        const char *op =
            hx_arena_printf(arena, "%s%s", custom->call.op, strchr(custom->call.op, '.') ? "" : ".default");
        if (!op || !HX_PUSH(arena, &c->qnn_ops, (hx_qnn_op){op, custom->package, custom->type}))
            return hx_fail_memory(error);
    }
    return HX_OK;
}

bool hx_has_same_bodies(const hx_module *program, const char *method, const hx_imported *imported) {
    for (size_t i = 0; i < program->notes.count; i++) {
        const hx_note *note = &program->notes.items[i];
        if (strncmp(note->key, BODIES_NOTE, strlen(BODIES_NOTE)) == 0 &&
            strcmp(note->key + strlen(BODIES_NOTE), method) == 0)
            return strtoull(note->text, NULL, 16) == imported->bodies_hash;
    }
    return imported->bodies_hash == 0;
}
