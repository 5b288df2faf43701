#include "ir/module.h"

#include <string.h>

void hx_module_free(hx_module *module) {
    for (size_t i = 0; i < module->methods.count; i++) hx_graph_destroy(module->methods.items[i].graph);
    for (size_t i = 0; i < module->contexts.count; i++) hx_blob_release(module->contexts.items[i].blob);
    for (size_t i = 0; i < module->attachments.count; i++) hx_blob_release(module->attachments.items[i].blob);
    hx_blob_release(module->file);
    hx_blob_release(module->debug_file);
    hx_ir_free(&module->ir);
    *module = (hx_module){.ir = module->ir};
}

const char *hx_module_note(const hx_module *module, const char *key) {
    for (size_t i = 0; i < module->notes.count; i++)
        if (strcmp(module->notes.items[i].key, key) == 0) return module->notes.items[i].text;
    return NULL;
}

hx_status hx_module_add_note(hx_module *module, const char *key, const char *text, hx_error *error) {
    bool added = key && text && HX_PUSH(&module->ir.arena, &module->notes, (hx_note){key, text});
    return added ? HX_OK : hx_fail_memory(error);
}

const hx_attachment *hx_module_attachment(const hx_module *module, const char *name) {
    for (size_t i = 0; i < module->attachments.count; i++)
        if (strcmp(module->attachments.items[i].name, name) == 0) return &module->attachments.items[i];
    return NULL;
}

hx_status hx_module_attach(hx_module *module, const char *name, hx_blob *blob, hx_error *error) {
    if (hx_module_attachment(module, name))
        return hx_fail(error, HX_BAD_ARGUMENT, "two attachments are called %s: give each its own name", name);
    if (!HX_PUSH(&module->ir.arena, &module->attachments, (hx_attachment){name, blob->data, blob->size, blob}))
        return hx_fail_memory(error);
    hx_blob_retain(blob);
    return HX_OK;
}

size_t hx_method_result_count(const hx_method *method) {
    size_t count = method->graph->output_count;
    for (size_t i = 0; i < method->graph->output_count; i++)
        count -= (method->outputs[i].flags & HX_TENSOR_BOUNDED) != 0;
    return count;
}

bool hx_names_port(const char *name, const hx_port *port) {
    return strcmp(name, port->name) == 0 || (port->alias && strcmp(name, port->alias) == 0);
}

void hx_list_ports(const hx_port *ports, size_t count, hx_error *error) {
    for (size_t i = 0; i < count; i++) {
        hx_error_append(error, " %s", ports[i].name);
        if (ports[i].alias) hx_error_append(error, " (%s)", ports[i].alias);
    }
}
