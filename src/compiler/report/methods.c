#include <math.h>
#include <string.h>

#include "compiler/report/report.h"
#include "hxp/batch_note.h"
#include "hxp/image_recipe.h"
#include "ir/random.h"
#include "ir/text.h"
#include "options/table.h"
#include "runtime/program.h"

static hx_status put_graph_text(const hx_graph *graph, json_object *entry, hx_error *error) {
    hx_buffer text = {.host = hx_graph_host(graph)};
    hx_graph_print(graph, &text);
    hx_json_put_text(entry, "graph", hx_buffer_text(&text));
    bool failed = text.failed;
    hx_buffer_free(&text);
    return failed ? hx_fail_memory(error) : HX_OK;
}

static void put_axes(json_object *entry, const char *key, const hx_batch_axis *axes, size_t count) {
    json_object *array = hx_json_array(entry, key);
    for (size_t i = 0; i < count; i++) hx_json_push(array, json_object_new_int(axes[i].axis));
}

static hx_status put_batch(hx_arena *arena, const hx_module *module, const hx_method *method, json_object *method_entry,
                           hx_error *error) {
    static const char *const kinds[] = {"none", "pooled", "independent"};
    hx_batch batch;
    HX_TRY(hx_method_batch(arena, module, method, &batch, error));
    json_object *entry = hx_json_put(method_entry, "batch", json_object_new_object());
    hx_json_put_text(entry, "kind", kinds[batch.kind]);
    hx_json_put_int(entry, "rows", batch.rows);
    hx_json_put_text(entry, "reason", *batch.reason ? batch.reason : NULL);
    put_axes(entry, "input_axes", batch.inputs, method->graph->input_count);
    put_axes(entry, "output_axes", batch.outputs, hx_method_result_count(method));
    return HX_OK;
}

static hx_status put_method(hx_arena *arena, const hx_module *module, const hx_method *method, json_object *entry,
                            hx_error *error) {
    hx_method_info info;
    HX_TRY(hx_describe_method(arena, method, &info, error));
    json_object *inputs = hx_json_array(entry, "inputs"), *outputs = hx_json_array(entry, "outputs");
    for (size_t i = 0; i < info.input_count; i++) hx_json_push(inputs, hx_json_tensor_info(info.inputs[i]));
    for (size_t i = 0; i < info.output_count; i++) hx_json_push(outputs, hx_json_tensor_info(info.outputs[i]));
    HX_TRY(put_batch(arena, module, method, entry, error));
    hx_json_put_int(entry, "macs", (int64_t)fmin(hx_graph_macs(method->graph), 0x1p62));
    return outputs && json_object_array_length(outputs) == info.output_count ? HX_OK : hx_fail_memory(error);
}

static void put_encoding(json_object *entry, const hx_value *port) {
    hx_tensor_info info = hx_type_info(&port->type, NULL);
    hx_json_put_text(entry, "dtype", hx_dtype_name(info.dtype));
    hx_json_put_encoding(entry, &info);
}

void hx_report_port_encodings(const hx_method *method, size_t index, json_object *report) {
    json_object *entry = hx_json_entry(report, "methods", index);
    for (size_t i = 0; i < method->graph->input_count; i++)
        put_encoding(hx_json_entry(entry, "inputs", i), method->graph->inputs[i]);
    for (size_t i = 0; i < hx_method_result_count(method); i++)
        put_encoding(hx_json_entry(entry, "outputs", i), method->graph->outputs[i]);
}

static hx_status put_variables(const hx_graph *graph, hx_table *listed, json_object *report, hx_error *error) {
    for (size_t i = 0; i < graph->variable_count; i++) {
        hx_value *value = graph->variables[i].value;
        if (hx_is_random_state(value) || hx_table_get_text(listed, value->name)) continue;
        if (!hx_table_put_text(listed, value->name, value)) return hx_fail_memory(error);
        hx_tensor_info info = hx_type_info(&value->type, value->name);
        hx_json_push(hx_json_array(report, value->role == HX_STATE ? "state" : "trainable"),
                     hx_json_tensor_info(&info));
    }
    return HX_OK;
}

static void put_channels(json_object *entry, const char *key, const float *values, int count) {
    json_object *array = count ? hx_json_array(entry, key) : NULL;
    for (int i = 0; i < count; i++) hx_json_push_real(array, values[i]);
}

/* Adds "images": the image options that were given, under the names of their flags. */
static hx_status put_image_recipe(const hx_module *module, json_object *report, hx_error *error) {
    hx_image_options recipe;
    HX_TRY(hx_image_recipe(module, NULL, HX_F32, &recipe, error));
    json_object *entry = hx_json_put(report, "images", json_object_new_object());
    if (recipe.fit) hx_json_put_text(entry, "fit", hx_name_of_choice(hx_image_fits, (int)recipe.fit));
    if (recipe.resize) hx_json_put_int(entry, "resize", recipe.resize);
    if (recipe.fill) hx_json_put_int(entry, "fill", recipe.fill);
    if (recipe.channel_order)
        hx_json_put_text(entry, "channel-order", hx_name_of_choice(hx_channel_orders, (int)recipe.channel_order));
    if (recipe.interpolation)
        hx_json_put_text(entry, "interpolation", hx_name_of_choice(hx_interpolations, (int)recipe.interpolation));
    put_channels(entry, "mean", recipe.mean, recipe.channel_count);
    put_channels(entry, "std", recipe.std, recipe.channel_count);
    return HX_OK;
}

hx_status hx_report_methods(const hx_module *module, bool graph_text, json_object *report, hx_error *error) {
    hx_arena arena = {.host = module->ir.arena.host};
    hx_table listed = {.arena = &arena};
    json_object *methods = hx_json_array(report, "methods");
    hx_json_array(report, "state");
    hx_status status = put_image_recipe(module, report, error);
    for (size_t m = 0; m < module->methods.count && status == HX_OK; m++) {
        const hx_method *method = &module->methods.items[m];
        json_object *entry = hx_json_push(methods, json_object_new_object());
        hx_json_put_text(entry, "name", method->name);
        if (!entry) status = hx_fail_memory(error);
        if (!entry || !method->graph) continue;
        status = put_method(&arena, module, method, entry, error);
        if (status == HX_OK) status = put_variables(method->graph, &listed, report, error);
        if (status == HX_OK && graph_text) status = put_graph_text(method->graph, entry, error);
    }
    hx_arena_free(&arena);
    return status;
}

void hx_report_survey(const hx_imported *imported, size_t method, json_object *report) {
    json_object *entry = hx_json_entry(report, "methods", method);
    if (!imported->method.graph) {
        for (size_t i = 0; i < imported->input_count; i++)
            hx_json_push(hx_json_array(entry, "inputs"), hx_json_tensor_info(&imported->inputs[i]));
        for (size_t i = 0; i < imported->output_count; i++)
            hx_json_push(hx_json_array(entry, "outputs"), hx_json_tensor_info(&imported->outputs[i]));
    }
    hx_json_put_text(entry, "input_tree", imported->method.input_tree);
    json_object *counts = hx_json_put(entry, "op_counts", json_object_new_object());
    for (size_t i = 0; i < imported->nodes.count; i++) {
        const char *op = imported->nodes.items[i]->op;
        hx_json_put_int(counts, op, json_object_get_int64(json_object_object_get(counts, op)) + 1);
    }
    json_object *unsupported = hx_json_array(report, "unsupported");
    for (size_t i = 0; i < imported->refusals.count; i++) {
        const hx_refusal *refusal = &imported->refusals.items[i];
        hx_json_put_text(hx_json_push(unsupported, hx_json_source(refusal->source)), "reason", refusal->reason);
    }
}

static json_object *entry_named(json_object *entries, const char *name) {
    for (size_t i = 0; json_object_is_type(entries, json_type_array) && i < json_object_array_length(entries); i++) {
        json_object *entry = json_object_array_get_idx(entries, i);
        const char *own = json_object_get_string(json_object_object_get(entry, "name"));
        if (own && strcmp(own, name) == 0) return entry;
    }
    return NULL;
}

void hx_report_state_types(const hx_module *module, json_object *report) {
    for (size_t m = 0; m < module->methods.count; m++) {
        const hx_graph *graph = module->methods.items[m].graph;
        for (size_t i = 0; i < graph->variable_count; i++) {
            const hx_value *value = graph->variables[i].value;
            json_object *entry = entry_named(json_object_object_get(report, "state"), value->name);
            if (entry) put_encoding(entry, value);
        }
    }
}

/* Adds each input's "range", with null for an infinite end. Shared state shows the last method's range. */
static void put_guards(const hx_method *method, json_object *method_entry, json_object *report) {
    for (size_t i = 0; method->guards && i < hx_guarded_count(method->graph); i++) {
        const hx_guard *guard = &method->guards[i];
        json_object *entries = i < method->graph->input_count ? json_object_object_get(method_entry, "inputs")
                                                              : json_object_object_get(report, "state");
        json_object *entry = entry_named(entries, hx_guarded_value(method->graph, i)->name);
        if (!guard->is_checked || !entry) continue;
        json_object *range = hx_json_put(entry, "range", json_object_new_array());
        hx_json_push_real(range, guard->lowest);
        hx_json_push_real(range, guard->highest);
        if (guard->least_peak > 0) hx_json_put_real(entry, "least_peak", guard->least_peak);
    }
}

hx_status hx_report_program(hx_module *program, bool graph_text, json_object *report, hx_error *error) {
    for (size_t m = 0; m < program->methods.count; m++) {
        json_object *entry = hx_json_entry(report, "methods", m);
        if (!json_object_is_type(entry, json_type_object)) continue;
        put_guards(&program->methods.items[m], entry, report);
        HX_TRY(put_batch(&program->ir.arena, program, &program->methods.items[m], entry, error));
        if (graph_text) HX_TRY(put_graph_text(program->methods.items[m].graph, entry, error));
    }
    return put_image_recipe(program, report, error);
}
