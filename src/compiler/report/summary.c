#include "compiler/report/report.h"
#include "hxp/program_file.h"

json_object *hx_json_options(const hx_compile_options *options) {
    json_object *config = json_object_new_object();
    hx_json_put_text(config, "precision", hx_precision_text(options->precision));
    if (options->range_method) hx_json_put_text(config, "range-method", hx_range_method_text(options->range_method));
    if (options->weight_block > 0) hx_json_put_int(config, "weight-block", options->weight_block);
    if (options->weight_block < 0) hx_json_put_text(config, "weight-block", "channel");
    hx_json_put_strings(config, "pin", options->pins);
    hx_json_put_strings(config, "skip-node", options->skip_nodes);
    hx_json_put_strings(config, "skip-op", options->skip_ops);
    return config;
}

json_object *hx_start_compile_report(const hx_compile_options *options) {
    json_object *report = json_object_new_object();
    hx_json_put_text(report, "kind", "program");
    hx_json_put_text(report, "hexcast_version", hx_version());
    hx_json_put_text(report, "soc", NULL);
    hx_json_put_text(report, "precision", hx_precision_text(options->precision));
    hx_json_put(report, "options", hx_json_options(options));
    hx_json_put_text(report, "qnn_version", NULL);
    hx_json_put_int(report, "npu_partitions", 0);
    hx_json_put_real(report, "npu_mac_share", 0);
    hx_json_array(report, "cpu_nodes");
    hx_json_array(report, "warnings");
    return report;
}

void hx_report_precision(const hx_module *module, bool is_delegated, json_object *report) {
    hx_precision floats = module->contexts.count ? HX_PRECISION_FP16 : HX_PRECISION_FP32;
    if (is_delegated || !hx_module_is_quantized(module))
        hx_json_put_text(report, "precision", is_delegated ? "as delegated" : hx_precision_text(floats));
}

static void put_config(const hx_compile_options *options, json_object *report) {
    json_object *config = hx_json_put(report, "config", hx_json_options(options));
    hx_json_put_text(config, "range-method", hx_range_method_text(options->range_method));
    if (options->holdout > 0) hx_json_put_int(config, "holdout", options->holdout);
    hx_json_put_strings(config, "min-sqnr", options->min_sqnr);
    hx_json_array(config, "pin");
}

static void put_quantization(const hx_quantize_findings *found, const hx_compile_options *options,
                             json_object *report) {
    json_object *summary = hx_json_put(report, "quantization", json_object_new_object());
    json_object *kept_float = hx_json_array(summary, "kept_float");
    for (size_t i = 0; i < found->kept_float.count; i++) {
        const hx_kept_float *node = &found->kept_float.items[i];
        hx_json_put_text(hx_json_push(kept_float, hx_json_source(node->source)), "reason", node->reason);
    }
    hx_json_put_text(summary, "range_method", hx_range_method_text(options->range_method));
    hx_json_put_int(summary, "calibration_calls", (int64_t)found->calibration_calls);
    hx_json_put_real(summary, "relative_cost", found->relative_cost);
    json_object *nodes = hx_json_put(summary, "nodes", json_object_new_object());
    for (hx_precision precision = HX_PRECISION_W8A8; precision < HX_PRECISION_COUNT; precision++)
        if (precision != HX_PRECISION_AUTO)
            hx_json_put_int(nodes, hx_precision_text(precision), found->node_counts[precision]);
    hx_json_put_int(nodes, "float", found->node_counts[HX_PRECISION_FP32]);
}

void hx_report_quantization(const hx_quantize_findings *found, const hx_compile_options *options, json_object *report) {
    if (found->calibration_calls) put_quantization(found, options, report);
}

void hx_report_search(const hx_search_result *search, const hx_compile_options *options, json_object *report) {
    hx_json_put_text(report, "precision", hx_precision_text(HX_PRECISION_AUTO));
    put_config(options, report);
    if (options->precision == HX_PRECISION_FP16)
        put_quantization(&(hx_quantize_findings){.relative_cost = search->cost.relative}, options, report);
    json_object *entry = hx_json_put(report, "cross_validation", json_object_new_object());
    hx_json_put_int(entry, "calls", (int64_t)search->found.calls);
    hx_json_put_int(entry, "folds", (int64_t)search->folds);
    hx_json_put_real(entry, "sqnr_db", search->found.sqnr_db);
    hx_json_put_real(entry, "margin_db", search->found.margin_db);
    if (search->is_enough && search->found.is_reliable) return;
    hx_error text;
    if (search->is_enough)
        hx_error_set(&text, HX_OK,
                     "--precision auto has too little data to know that other inputs will meet --min-sqnr: it has %zu "
                     "distinct call%s, and needs %d. Give --calib more",
                     search->found.calls, search->found.calls == 1 ? "" : "s", HX_FEWEST_VALIDATED_CALLS);
    else
        hx_error_set(
            &text, HX_OK,
            "--precision auto found nothing that meets --min-sqnr: the best scores %.1f dB, and needs a margin "
            "of %.1f dB. Remove a --pin, or ask for less",
            search->found.sqnr_db, search->found.margin_db);
    hx_json_push(hx_json_array(report, "missed"), json_object_new_string(text.message));
}

static void put_qat_score(json_object *entry, hx_qat_score score) {
    if (!isnan(score.sqnr_db)) hx_json_put_real(entry, "sqnr_db", score.sqnr_db);
    if (!isnan(score.kl_divergence)) hx_json_put_real(entry, "kl_divergence", score.kl_divergence);
    if (!isnan(score.loss)) hx_json_put_real(entry, "loss", score.loss);
    if (!isnan(score.accuracy)) hx_json_put_real(entry, "accuracy", score.accuracy);
}

void hx_report_qat(const hx_qat_findings *found, const char *method, json_object *report) {
    json_object *qat = hx_json_push(hx_json_array(report, "qat"), json_object_new_object());
    hx_json_put_text(qat, "method", method);
    hx_json_put_int(qat, "training_calls", (int64_t)found->training_calls);
    hx_json_put_int(qat, "held_out_calls", (int64_t)found->held_out_calls);
    hx_json_put_int(qat, "steps", found->steps);
    hx_json_put_int(qat, "best_step", found->best_step);
    put_qat_score(hx_json_put(qat, "before", json_object_new_object()), found->before);
    put_qat_score(hx_json_put(qat, "after", json_object_new_object()), found->after);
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
