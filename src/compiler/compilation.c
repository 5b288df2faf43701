/* The state that the stages share. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/stages.h"
#include "reference/reference.h"
#include "tensorio/dataset.h"

struct hx_threshold {
    const char *output; /* NULL: every output that no other threshold names */
    double db;
};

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
    if (c->target) hx_npu_target_close(c);
    for (size_t i = 0; i < c->datasets.count; i++) hx_dataset_close(c->datasets.items[i]);
    for (size_t i = 0; i < c->module.methods.count; i++) hx_imported_free(&c->work[i].imported);
    hx_tensor_file_close(&c->weights);
    hx_module_free(&c->module);
    hx_plugins_close(&c->plugins);
    json_object_put(c->report);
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

static bool names_port(const char *name, const hx_port *port) {
    return strcmp(name, port->name) == 0 || (port->alias && strcmp(name, port->alias) == 0);
}

double hx_threshold_db(const hx_compilation *c, const hx_port *output) {
    double named = NAN, general = NAN;
    for (size_t i = 0; i < c->thresholds.count; i++) {
        const struct hx_threshold *threshold = &c->thresholds.items[i];
        if (!threshold->output)
            general = threshold->db;
        else if (names_port(threshold->output, output))
            named = threshold->db;
    }
    return isnan(named) ? general : named;
}

double hx_required_db(const hx_compilation *c, const hx_port *output) {
    enum { POOR_DB = 20 };
    double asked = hx_threshold_db(c, output);
    return isnan(asked) ? POOR_DB : asked;
}

static hx_status check_output_name(const hx_module *module, const char *name, hx_error *error) {
    hx_error_set(error, HX_BAD_ARGUMENT, "--min-sqnr names %s, which is no output; there are", name);
    for (size_t m = 0; m < module->methods.count; m++) {
        const hx_method *method = &module->methods.items[m];
        for (size_t i = 0; i < hx_method_result_count(method); i++) {
            if (names_port(name, &method->outputs[i])) return HX_OK;
            hx_error_append(error, "%s %s", m || i ? "," : "", method->outputs[i].name);
            if (method->outputs[i].alias) hx_error_append(error, " (%s)", method->outputs[i].alias);
        }
    }
    return HX_BAD_ARGUMENT;
}

hx_status hx_stage_parse_thresholds(hx_compilation *c, hx_error *error) {
    hx_arena *arena = &c->module.ir.arena;
    for (size_t i = 0; i < c->options.min_sqnr.count; i++) {
        const char *text = c->options.min_sqnr.items[i], *equals = strrchr(text, '='),
                   *number = equals ? equals + 1 : text;
        char *end;
        struct hx_threshold threshold = {equals ? hx_arena_text(arena, text, equals - text) : NULL,
                                         strtod(number, &end)};
        if (end == number || *end || !isfinite(threshold.db))
            return hx_fail(error, HX_BAD_ARGUMENT, "--min-sqnr takes DB or OUTPUT=DB, such as 30, not '%s'", text);
        if ((equals && !threshold.output) || !HX_PUSH(arena, &c->thresholds, threshold)) return hx_fail_memory(error);
        hx_error unknown;
        if (equals && check_output_name(&c->module, threshold.output, &unknown) != HX_OK)
            return hx_fail(error, HX_BAD_ARGUMENT, "%s", unknown.message);
    }
    return HX_OK;
}
