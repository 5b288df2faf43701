/* Opens and closes all that a compilation holds. */
#include "compiler/stages.h"
#include "data/dataset.h"
#include "npu/partition/stages.h"
#include "reference/reference.h"

hx_status hx_compilation_start(hx_compilation *c, const hx_compile_options *options, hx_host *host, hx_error *error) {
    *c = (hx_compilation){.host = host, .module.ir = {.arena.host = host, .fold = hx_reference_fold}};
    *host = (hx_host){0};
    c->listed_cpu_nodes.arena = &c->module.ir.arena;
    HX_TRY(hx_options_copy(&c->options, sizeof c->options, options, error));
    HX_TRY(hx_host_copy(host, c->options.host, error));
    c->options.host = host;
    HX_TRY(hx_plugins_open(&c->plugins, host, c->options.custom_ops, error));
    HX_TRY(hx_plugins_attach(&c->plugins, &c->module, error));
    c->report = json_object_new_object();
    return c->report ? HX_OK : hx_fail_memory(error);
}

void hx_compilation_free(hx_compilation *c) {
    hx_npu_target_close(c);
    for (size_t i = 0; i < c->datasets.count; i++) hx_dataset_close(c->datasets.items[i]);
    for (size_t i = 0; i < c->module.methods.count; i++) hx_imported_free(&c->work[i].imported);
    hx_tensor_file_close(&c->weights);
    hx_module_free(&c->module);
    hx_plugins_close(&c->plugins);
    json_object_put(c->report);
}
