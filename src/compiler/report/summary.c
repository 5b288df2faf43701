#include "compiler/report/report.h"
#include "hxp/program_file.h"

static const char *const range_method_names[] = {
    [HX_RANGE_MSE] = "mse", [HX_RANGE_MINMAX] = "minmax", [HX_RANGE_PERCENTILE] = "percentile"};

json_object *hx_start_compile_report(hx_precision precision) {
    json_object *report = json_object_new_object();
    hx_json_put_text(report, "kind", "program");
    hx_json_put_text(report, "hexcast_version", hx_version());
    hx_json_put_text(report, "soc", NULL);
    hx_json_put_text(report, "precision", hx_precision_text(precision));
    hx_json_put_text(report, "qnn_version", NULL);
    hx_json_put_int(report, "npu_partitions", 0);
    hx_json_put_real(report, "npu_mac_share", 0);
    hx_json_array(report, "cpu_nodes");
    hx_json_array(report, "warnings");
    return report;
}

void hx_report_precision(const hx_module *module, bool is_delegated, json_object *report) {
    bool is_quantized = false;
    for (size_t m = 0; m < module->methods.count; m++)
        is_quantized |= hx_graph_is_quantized(module->methods.items[m].graph);
    hx_precision floats = module->contexts.count ? HX_PRECISION_FP16 : HX_PRECISION_FP32;
    if (is_delegated || !is_quantized)
        hx_json_put_text(report, "precision", is_delegated ? "as delegated" : hx_precision_text(floats));
}

static void put_config(const hx_quantize_findings *found, const hx_compile_options *options, json_object *config) {
    hx_json_put_text(config, "precision", hx_precision_text(found->precision));
    hx_json_put_text(config, "range-method", range_method_names[options->range_method]);
    if (options->weight_block > 0) hx_json_put_int(config, "weight-block", options->weight_block);
    if (options->weight_block < 0) hx_json_put_text(config, "weight-block", "channel");
    if (found->holdout) hx_json_put_int(config, "holdout", (int64_t)found->holdout);
    json_object *thresholds = hx_json_array(config, "min-sqnr"), *pins = hx_json_array(config, "pin");
    for (size_t i = 0; i < options->min_sqnr.count; i++)
        hx_json_push(thresholds, json_object_new_string(options->min_sqnr.items[i]));
    for (size_t i = 0; i < found->pins.count; i++)
        hx_json_push(pins, json_object_new_string(found->pins.items[i].text));
}

void hx_report_quantization(const hx_quantize_findings *found, const hx_compile_options *options, json_object *report) {
    if (!found->calibration_calls) return;
    json_object *summary = hx_json_put(report, "quantization", json_object_new_object());
    json_object *kept_float = hx_json_array(summary, "kept_float");
    for (size_t i = 0; i < found->kept_float.count; i++) {
        const hx_kept_float *node = &found->kept_float.items[i];
        hx_json_put_text(hx_json_push(kept_float, hx_json_source(node->source)), "reason", node->reason);
    }
    hx_json_put_text(summary, "range_method", range_method_names[options->range_method]);
    hx_json_put_int(summary, "calibration_calls", (int64_t)found->calibration_calls);
    hx_json_put_real(summary, "relative_cost", found->relative_cost);
    json_object *nodes = hx_json_put(summary, "nodes", json_object_new_object());
    for (hx_precision precision = HX_PRECISION_W8A8; precision < HX_PRECISION_COUNT; precision++)
        if (precision != HX_PRECISION_AUTO)
            hx_json_put_int(nodes, hx_precision_text(precision), found->node_counts[precision]);
    hx_json_put_int(nodes, "float", found->node_counts[HX_PRECISION_FP32]);
    if (options->precision == HX_PRECISION_AUTO)
        put_config(found, options, hx_json_put(report, "config", json_object_new_object()));
}

hx_status hx_report_warnings(const hx_warnings *warnings, json_object *report, hx_error *error) {
    json_object *list = hx_json_array(report, "warnings");
    for (size_t i = 0; i < warnings->texts.count; i++)
        hx_json_push(list, json_object_new_string(warnings->texts.items[i]));
    return warnings->out_of_memory ? hx_fail_memory(error) : HX_OK;
}

hx_status hx_store_report(hx_module *module, json_object *report, hx_error *error) {
    hx_buffer text = {.host = module->ir.arena.host};
    hx_json_write(&text, report);
    const char *note = text.failed ? NULL : hx_arena_text(&module->ir.arena, text.data, text.size);
    hx_buffer_free(&text);
    return hx_module_add_note(module, HX_REPORT_NOTE, note, error);
}
