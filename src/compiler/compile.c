/* The compile driver: runs the stages in order, and writes the program with its report. */
#include "compiler/custom_ops.h"
#include "compiler/import_notes.h"
#include "compiler/paths.h"
#include "compiler/recoverable.h"
#include "compiler/signals.h"
#include "compiler/stages.h"
#include "compiler/tail.h"
#include "executorch/stages.h"
#include "guard/guard.h"
#include "npu/partition/stages.h"
#include "passes/passes.h"
#include "quantize/stages.h"

static bool targets_npu(const hx_compile_options *options) { return options->soc || options->soc_id; }

static hx_status settle_options(hx_compile_options *options, hx_error *error) {
    if (!options->output_path) return hx_fail(error, HX_BAD_ARGUMENT, "no output path was given: add -o PROGRAM.hxp");
    if ((unsigned)options->precision > HX_PRECISION_AUTO)
        return hx_fail(error, HX_BAD_ARGUMENT, "there is no precision %d", options->precision);
    if ((unsigned)options->range_method > HX_RANGE_PERCENTILE || (unsigned)options->weight_sharing > HX_SHARING_NEVER)
        return hx_fail(error, HX_BAD_ARGUMENT, "range_method or weight_sharing is no member of its enum");
    if ((unsigned)options->loss > HX_LOSS_MODEL || !options->loss != !options->trainable.count)
        return hx_fail(error, HX_BAD_ARGUMENT, "--train GLOB and --loss mse, cross-entropy or model go together");
    if (options->weight_block > 0 && options->weight_block % 16 != 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "a weight block of %d is not a multiple of 16", options->weight_block);
    if (hx_writes_pte(options)) HX_TRY(hx_settle_pte_options(options, error));
    bool npu = targets_npu(options);
    if (options->precision == HX_PRECISION_DEFAULT) options->precision = npu ? HX_PRECISION_FP16 : HX_PRECISION_FP32;

    if (!npu && options->precision == HX_PRECISION_FP16)
        return hx_fail(error, HX_BAD_ARGUMENT, "fp16 is for the NPU: add --soc, or use fp32 for the CPU");
    if (!npu && (options->require_npu || options->htp_version || options->vtcm_mb))
        return hx_fail(error, HX_BAD_ARGUMENT, "%s needs an SoC: add --soc, such as --soc SM8650",
                       options->require_npu ? "--require-npu" : "an HTP version or VTCM size");
    return HX_OK;
}

static void start_report(hx_compilation *c) {
    hx_json_put_text(c->report, "kind", "program");
    hx_json_put_text(c->report, "hexcast_version", hx_version());
    hx_json_put_text(c->report, "soc", NULL);
    hx_json_put_text(c->report, "precision", hx_precision_text(c->options.precision));
    hx_json_put_text(c->report, "qnn_version", NULL);
    hx_json_put_int(c->report, "npu_partitions", 0);
    hx_json_put_real(c->report, "npu_mac_share", 0);
    hx_json_array(c->report, "cpu_nodes");
    hx_json_array(c->report, "warnings");
}

static void list_all_as_cpu_nodes(hx_compilation *c) {
    for (size_t m = 0; m < c->module.methods.count; m++) {
        const hx_graph *graph = c->module.methods.items[m].graph;
        for (size_t i = 0; i < graph->node_count; i++)
            if (graph->nodes[i]->sources) hx_report_cpu_node(c, m, hx_node_source(graph->nodes[i]), "no SoC was given");
    }
}

static hx_status transform(hx_compilation *c, hx_error *error) {
    bool trains = c->options.trainable.count > 0;
    c->module.ir.keeps_weights = trains && c->options.precision == HX_PRECISION_FP32;
    for (size_t m = 0; m < c->module.methods.count; m++) {
        HX_TRY(hx_progress(c->host, "simplifying", m, c->module.methods.count, error));
        if (c->options.no_verify && !c->target && !trains) hx_graph_replace(&c->work[m].imported.method.graph, NULL);
        HX_TRY(hx_simplify(&c->module.methods.items[m].graph, error));
        if (c->target && !trains) HX_TRY(hx_note_recoverable(&c->module, c->module.methods.items[m].graph, error));
    }
    HX_TRY(hx_stage_keep_signals(c, error));
    for (size_t m = 0; m < c->module.methods.count; m++) HX_TRY(hx_mark_tail(&c->module.methods.items[m].graph, error));
    if (c->target) HX_TRY(hx_stage_legalize(c, error));
    HX_TRY(trains ? hx_stage_quantize_frozen(c, error) : hx_stage_quantize(c, error));
    if (hx_writes_pte(&c->options)) HX_TRY(hx_stage_separate_updates(c, error));
    if (c->target) return hx_stage_place(c, error);
    (hx_has_adopted_contexts(c) ? hx_report_adopted_contexts : list_all_as_cpu_nodes)(c);
    return HX_OK;
}

/* A model may have nothing to quantize, or nothing that the NPU takes. */
static void report_applied_precision(hx_compilation *c) {
    bool is_quantized = false;
    for (size_t m = 0; m < c->module.methods.count; m++)
        is_quantized |= hx_graph_is_quantized(c->module.methods.items[m].graph);
    if (is_quantized || hx_has_adopted_contexts(c)) return;
    hx_json_put_text(c->report, "precision",
                     hx_precision_text(c->module.contexts.count ? HX_PRECISION_FP16 : HX_PRECISION_FP32));
}

static hx_status build(hx_compilation *c, hx_error *error) {
    start_report(c);
    if (targets_npu(&c->options)) HX_TRY(hx_npu_target_open(c, error));
    HX_TRY(hx_parse_qnn_ops(c, error));
    HX_TRY(hx_stage_import(c, false, error));
    c->options.no_verify |= hx_has_adopted_contexts(c); /* there is no graph to check them against */
    HX_TRY(hx_note_custom_ops(c, error));
    HX_TRY(hx_write_import_notes(c, error));
    HX_TRY(hx_stage_open_data(c, error));
    HX_TRY(c->options.trainable.count ? hx_stage_differentiate(c, 0, error) : hx_stage_link_methods(c, error));
    HX_TRY(hx_parse_thresholds(&c->module, c->options.min_sqnr, &c->thresholds, error));
    HX_TRY(hx_report_methods(&c->module, false, c->report, error));
    if (hx_writes_pte(&c->options)) HX_TRY(hx_check_pte_state(c, error));
    HX_TRY(transform(c, error));
    HX_TRY(hx_stage_verify(c, error));
    report_applied_precision(c);
    if (!hx_writes_pte(&c->options)) HX_TRY(hx_stage_guard(c, error));
    return c->target ? hx_stage_share_weights(c, error) : HX_OK;
}

static hx_status write_program(hx_compilation *c, hx_output_file *file, hx_report **out_report, hx_error *error) {
    HX_TRY(hx_progress(c->host, "writing", 0, 0, error));
    /* How this compile went is no part of the program, which the same input should give byte for byte. */
    json_object *circumstances = json_object_get(json_object_object_get(c->report, HX_PREPARE_KEY));
    json_object_object_del(c->report, HX_PREPARE_KEY);
    hx_buffer text = {.host = c->host};
    hx_json_write(&text, c->report);
    hx_note note = {HX_REPORT_NOTE, text.failed ? NULL : hx_arena_text(&c->module.ir.arena, text.data, text.size)};
    hx_buffer_free(&text);
    if (circumstances) hx_json_put(c->report, HX_PREPARE_KEY, circumstances);
    if (!note.text || !HX_PUSH(&c->module.ir.arena, &c->module.notes, note)) return hx_fail_memory(error);
    HX_TRY(hx_writes_pte(&c->options) ? hx_stage_write_pte(c, file, error) : hx_module_write(&c->module, file, error));
    hx_json_put_int(c->report, "file_bytes", (int64_t)file->size);
    return hx_report_create(c->host, c->report, hx_json_entry(c->report, "missed", 0) != NULL, out_report, error);
}

static hx_status compile(hx_compilation *c, hx_report **out_report, hx_error *error) {
    HX_TRY(settle_options(&c->options, error));
    HX_TRY(hx_check_outputs(c, (hx_strings){&c->options.output_path, 1}, (hx_strings){0}, error));
    HX_TRY(build(c, error));
    hx_output_file file;
    HX_TRY(hx_open_program_output(c, &file, error));
    hx_status status = write_program(c, &file, out_report, error);
    if (status == HX_OK) return hx_output_commit(&file, error);
    hx_output_discard(&file);
    return status;
}

hx_status hx_compile(const hx_compile_options *options, hx_report **out_report, hx_error *error) {
    hx_compilation c;
    hx_host host;
    hx_report *report = NULL;
    hx_error cause;
    hx_status status = hx_compilation_start(&c, options, &host, &cause);
    if (status == HX_OK) status = compile(&c, &report, &cause);
    hx_compilation_free(&c);
    if (out_report) *out_report = status == HX_OK ? report : NULL;
    if (!out_report || status != HX_OK) hx_report_destroy(report);
    return status == HX_OK ? HX_OK : hx_fail(error, status, "%s", cause.message);
}
