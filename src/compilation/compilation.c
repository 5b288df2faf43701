#include "compilation/compilation.h"

#include <string.h>
#include <strings.h>

const char *hx_precision_text(hx_precision precision) {
    static const char *const names[] = {[HX_PRECISION_FP32] = "fp32",   [HX_PRECISION_FP16] = "fp16",
                                        [HX_PRECISION_W8A8] = "w8a8",   [HX_PRECISION_W8A16] = "w8a16",
                                        [HX_PRECISION_W4A16] = "w4a16", [HX_PRECISION_AUTO] = "auto"};
    return names[precision];
}

bool hx_writes_pte(const hx_compile_options *options) {
    const char *suffix = options->output_path ? strrchr(options->output_path, '.') : NULL;
    return suffix && strcasecmp(suffix, ".pte") == 0;
}

void hx_warn(hx_compilation *c, const char *format, ...) {
    hx_error text;
    va_list arguments;
    va_start(arguments, format);
    hx_error_vset(&text, HX_OK, format, arguments);
    va_end(arguments);
    json_object *warnings = hx_json_array(c->report, "warnings");
    for (size_t i = 0; warnings && i < json_object_array_length(warnings); i++)
        if (strcmp(json_object_get_string(json_object_array_get_idx(warnings, i)), text.message) == 0) return;
    hx_json_push(warnings, json_object_new_string(text.message));
}

void hx_report_cpu_node(hx_compilation *c, size_t method, const hx_source *source, const char *reason) {
    uint64_t key = hx_hash((const void *)&source, sizeof(void *), method);
    if (hx_table_get(&c->listed_cpu_nodes, key)) return;
    bool is_noted = hx_table_put(&c->listed_cpu_nodes, key, c);
    json_object *entry = hx_json_push(hx_json_array(c->report, "cpu_nodes"), is_noted ? hx_json_source(source) : NULL);
    hx_json_put_text(entry, "reason", reason);
    hx_json_put_text(entry, "method", c->module.methods.items[method].name);
}

void hx_forget_cpu_nodes(hx_compilation *c) {
    c->listed_cpu_nodes = (hx_table){.arena = &c->module.ir.arena};
    hx_json_put(c->report, "cpu_nodes", json_object_new_array());
}

