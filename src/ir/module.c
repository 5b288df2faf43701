#include "ir/module.h"

#include <string.h>

void hx_module_free(hx_module *module) {
    for (size_t i = 0; i < module->methods.count; i++) hx_graph_destroy(module->methods.items[i].graph);
    for (size_t i = 0; i < module->contexts.count; i++) hx_blob_release(module->contexts.items[i].blob);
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
