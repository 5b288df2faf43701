#include <string.h>

#include "commands/commands.h"
#include "compare/remote.h"
#include "device/custom_ops.h"
#include "device/remote.h"
#include "tools/cli/host/commands.h"
#include "tools/cli/host/summary.h"

enum { WORST_SHOWN = 5, MODULES_SHOWN = 5, LAYERS_SHOWN = 8, OUTPUTS_SHOWN = 20 };
#define LEAST_SHARE_SHOWN 0.001

static const char *explain(const char *verdict) {
    static const char *const meanings[][2] = {
        {"quantization", "quantization error: the steps of a range are too coarse for the values that matter"},
        {"clipping", "clipping: its values go beyond the range that calibration gave it"},
        {"fp16_overflow", "fp16 overflow: it computes values beyond 65504"},
        {"fp16_rounding", "fp16 rounding: 11 bits are too few for it, or its values are too small"},
        {"fp32_rounding", "fp32 rounding: the model is ill-conditioned here"},
        {"backend_fault", "a back end's fault: the number format does not explain the error"}};
    for (size_t i = 0; i < HX_COUNT(meanings); i++)
        if (strcmp(verdict, meanings[i][0]) == 0) return meanings[i][1];
    return verdict;
}

static void write_node(hx_buffer *out, const json_object *node) {
    hx_buffer_printf(out, "  %s", text_of(node, "name"));
    if (number_of(node, "output") > 0) hx_buffer_printf(out, ", result %s", text_of(node, "output"));
    hx_buffer_printf(out, " (%s)%s%s, on the %s: ", text_of(node, "op"), *text_of(node, "module") ? " in " : "",
                     text_of(node, "module"), strcmp(text_of(node, "backend"), "npu") == 0 ? "NPU" : "CPU");
    write_score(out, number_of(node, "local_sqnr_db"));
    hx_buffer_printf(out, " its own, ");
    write_score(out, number_of(node, "sqnr_db"));
    hx_buffer_printf(out, " accumulated\n");
    if (*text_of(node, "source")) hx_buffer_printf(out, "      %s\n", text_of(node, "source"));
}

static void write_method(hx_buffer *out, const json_object *method) {
    const json_object *outputs = member(method, "outputs");
    size_t samples = (size_t)number_of(method, "samples");
    hx_buffer_printf(out, "%s, on %zu sample%s; tapped against untapped: ", text_of(method, "name"), samples,
                     plural(samples));
    write_score(out, number_of(method, "tap_sqnr_db"));
    hx_buffer_printf(out, "\n");
    for (size_t i = 0; i < length_of(outputs); i++) {
        const json_object *output = json_object_array_get_idx(outputs, i);
        bool passed = json_object_get_boolean(member(output, "passed"));
        if (passed && i >= OUTPUTS_SHOWN) continue;
        hx_buffer_printf(out, "  %s: ", text_of(output, member(output, "alias") ? "alias" : "name"));
        write_score(out, number_of(output, "sqnr_db"));
        if (member(output, "sqnr_after_selection_db")) hx_buffer_printf(out, " before its selection");
        if (!passed) hx_buffer_printf(out, ", below %s dB", text_of(output, "min_sqnr_db"));
        hx_buffer_printf(out, "\n");
    }
}

static bool misses(const json_object *report) {
    const json_object *methods = member(report, "methods");
    for (size_t m = 0; m < length_of(methods); m++) {
        const json_object *outputs = member(json_object_array_get_idx(methods, m), "outputs");
        for (size_t i = 0; i < length_of(outputs); i++)
            if (!json_object_get_boolean(member(json_object_array_get_idx(outputs, i), "passed"))) return true;
    }
    return false;
}

static void write_shares(hx_buffer *out, const json_object *entry) {
    hx_buffer_printf(out, "  %5.1f%% %7.1f%% %11.1f%% %8.1f%%  ", 100 * number_of(entry, "share"),
                     100 * number_of(entry, "weights"), 100 * number_of(entry, "activations"),
                     100 * number_of(entry, "backend"));
}

static void write_ranking(hx_buffer *out, const json_object *ranking) {
    const json_object *modules = member(ranking, "modules"), *layers = member(ranking, "layers");
    hx_buffer_printf(out, "\nShares of the error at the outputs of %s:\n     all  weights  activations  back end\n",
                     text_of(ranking, "method"));
    for (size_t i = 0, shown = 0; i < length_of(modules) && shown < MODULES_SHOWN; i++) {
        const json_object *module = json_object_array_get_idx(modules, i);
        if (number_of(module, "layers") < 2 || number_of(module, "share") < LEAST_SHARE_SHOWN) continue;
        write_shares(out, module);
        hx_buffer_printf(out, "%s, with %s layers\n", text_of(module, "module"), text_of(module, "layers"));
        shown++;
    }
    for (size_t i = 0; i < length_of(layers) && i < LAYERS_SHOWN; i++) {
        const json_object *layer = json_object_array_get_idx(layers, i);
        if (number_of(layer, "share") < LEAST_SHARE_SHOWN) break;
        write_shares(out, layer);
        hx_buffer_printf(out, "%s%s%s\n", text_of(layer, "name"), *text_of(layer, "module") ? " in " : "",
                         text_of(layer, "module"));
    }
}

static void write_advice(hx_buffer *out, const json_object *report, const char *fix_path) {
    if (member(report, "ranking")) write_ranking(out, member(report, "ranking"));
    const json_object *findings = member(report, "findings");
    for (size_t i = 0; i < length_of(findings); i++)
        hx_buffer_printf(out, "%s%s\n", i ? "" : "\n", json_object_get_string(json_object_array_get_idx(findings, i)));
    if (!member(report, "fix")) return;
    hx_buffer_printf(
        out, "To mend it, compile with this as --config, in place of any --pin and --skip-node flags:\n  %s\n",
        fix_path ? fix_path : json_object_to_json_string_ext(member(report, "fix"), JSON_C_TO_STRING_NOSLASHESCAPE));
}

static void write_first_bad(hx_buffer *out, const json_object *report, const json_object *nodes) {
    if (!member(report, "first_bad")) {
        if (!misses(report)) hx_buffer_printf(out, "\nAll %zu tensors pass.\n", length_of(nodes));
        return;
    }
    hx_buffer_printf(out, "\nFirst bad node:\n");
    for (size_t i = 0; i < length_of(nodes); i++)
        if (strcmp(text_of(json_object_array_get_idx(nodes, i), "id"), text_of(report, "first_bad_id")) == 0)
            write_node(out, json_object_array_get_idx(nodes, i));
    hx_buffer_printf(out, "  This is %s.\n", explain(text_of(report, "verdict")));
}

static void write_worst(hx_buffer *out, const json_object *nodes) {
    const json_object *worst[WORST_SHOWN + 1] = {0};
    for (size_t i = 0; i < length_of(nodes); i++) {
        const json_object *node = json_object_array_get_idx(nodes, i);
        double db = number_of(node, "local_sqnr_db");
        if (db >= HX_EXACT_DB) continue;
        size_t slot = WORST_SHOWN;
        for (; slot > 0 && (!worst[slot - 1] || db < number_of(worst[slot - 1], "local_sqnr_db")); slot--)
            worst[slot] = worst[slot - 1];
        worst[slot] = node;
    }
    if (worst[0]) hx_buffer_printf(out, "\nLargest errors of their own:\n");
    for (size_t i = 0; i < WORST_SHOWN && worst[i]; i++) write_node(out, worst[i]);
}

static void summarize(cli_context *cli, const json_object *report) {
    hx_buffer *out = &cli->out;
    const json_object *methods = member(report, "methods");
    const char *engine = text_of(report, "measured_on");
    if (cli->settings.device.address) hx_buffer_printf(out, "%s: ", cli->settings.device.address);
    hx_buffer_printf(out, "%s on the %s, against the %s graph of %s\n", text_of(report, "program"),
                     strcmp(engine, "cpu") == 0 ? "CPU" : engine, text_of(report, "reference"),
                     text_of(report, "model"));
    for (size_t i = 0; i < length_of(methods); i++) write_method(out, json_object_array_get_idx(methods, i));
    write_advice(out, report, cli->settings.compare.fix_path);
    write_first_bad(out, report, member(report, "nodes"));
    if (!member(report, "ranking")) write_worst(out, member(report, "nodes"));
}

static hx_status compare_on_device(cli_context *cli, hx_compare_options options, hx_report **out_report,
                                   hx_error *error) {
    hx_custom_ops here = cli->settings.custom_ops;
    options.custom_ops = &here;
    HX_TRY(hx_keep_local_custom_ops(&cli->arena, &here, error));
    hx_device device;
    hx_device_remote there;
    hx_status status = hx_device_open(&device, &cli->host, &cli->settings.device, error);
    if (status == HX_OK)
        status = hx_device_remote_init(&there, &device, &cli->settings.custom_ops, options.threads, error);
    if (status == HX_OK && !options.soc && device.soc) options.soc = device.soc->name;
    if (status == HX_OK) status = hx_compare_on(&there.remote, &options, out_report, error);
    hx_device_close(&device);
    return status;
}

static hx_status compare_command(cli_context *cli, hx_error *error) {
    hx_compare_options options;
    HX_TRY(hx_compare_options_of(&cli->settings, &options, error));
    hx_report *report;
    HX_TRY(cli->settings.device.address ? compare_on_device(cli, options, &report, error)
                                        : hx_compare(&options, &report, error));
    return cli_show_report(cli, report, summarize, error);
}

const cli_command cli_compare_command = {
    .id = HX_CMD_COMPARE,
    .name = "compare",
    .synopsis = "MODEL PROGRAM.hxp [OPTION...]",
    .summary = "Find the layer where a program's numbers leave the model's",
    .example = "model.pt2 model.hxp --input photos/ --html report.html",
    .operand = "a model (.pt2 or .onnx) and a program (.hxp)",
    .several_operands = true,
    .run = compare_command,
};
