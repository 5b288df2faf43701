/* Puts the compiler's JSON report into a few lines of text. Each line appears only if the report has its keys. */
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "tools/cli/host/commands.h"
#include "tools/cli/host/summary.h"

enum { MAX_NODES_SHOWN = 20 };

static void write_label(hx_buffer *out, const char *label) { hx_buffer_printf(out, "  %-10s", label); }

/* Prints an amount with a metric prefix: "1.81 G", or with a unit "45.2 MB". */
static void write_amount(hx_buffer *out, double amount, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    size_t step = 0;
    for (; amount >= 999.5 && step + 1 < HX_COUNT(prefixes); step++) amount /= 1000;
    hx_buffer_printf(out, "%.3g%s%s%s", amount, step || *unit ? " " : "", prefixes[step], unit);
}

static void write_range(hx_buffer *out, const json_object *range) {
    if (length_of(range) != 2) return;
    const json_object *lowest = json_object_array_get_idx(range, 0), *highest = json_object_array_get_idx(range, 1);
    hx_buffer_printf(out, ", from %.4g to %.4g", lowest ? json_object_get_double(lowest) : -INFINITY,
                     highest ? json_object_get_double(highest) : INFINITY);
}

/* Logits are judged by their KL divergence, and any other output by its SQNR. */
static void write_accuracy(hx_buffer *out, const json_object *scored) {
    if (member(scored, "kl_divergence"))
        hx_buffer_printf(out, "KL divergence %.3g, top-1 agreement %.0f%% over %s tokens",
                         number_of(scored, "kl_divergence"), 100 * number_of(scored, "top1_agreement"),
                         text_of(scored, "compared_tokens"));
    else
        write_score(out, number_of(scored, "sqnr_db"));
}

static void write_tensors(hx_buffer *out, const char *label, const json_object *tensors,
                          const json_object *batch_axes) {
    size_t count = length_of(tensors);
    for (size_t i = 0; i < HX_MIN(count, MAX_NODES_SHOWN); i++) {
        const json_object *tensor = json_object_array_get_idx(tensors, i);
        write_label(out, i ? "" : label);
        hx_buffer_printf(out, "%s", text_of(tensor, "name"));
        if (member(tensor, "alias")) hx_buffer_printf(out, " (%s)", text_of(tensor, "alias"));
        hx_buffer_printf(out, "  %s%s", text_of(tensor, "dtype"),
                         json_object_to_json_string_ext(member(tensor, "shape"), JSON_C_TO_STRING_PLAIN));
        if (member(tensor, "scale"))
            hx_buffer_printf(out, ", scale %.9g, zero point %.0f", number_of(tensor, "scale"),
                             number_of(tensor, "zero_point"));
        if (member(tensor, "bounded_axis")) hx_buffer_printf(out, " at most");
        int axis = i < length_of(batch_axes) ? json_object_get_int(json_object_array_get_idx(batch_axes, i)) : -1;
        if (axis > 0) hx_buffer_printf(out, ", batch along axis %d", axis);
        write_range(out, member(tensor, "range"));
        if (member(tensor, "sqnr_db")) {
            hx_buffer_printf(out, "  ");
            write_accuracy(out, tensor);
        }
        hx_buffer_printf(out, "\n");
    }
    if (count > MAX_NODES_SHOWN) hx_buffer_printf(out, "  %10sand %zu more\n", "", count - MAX_NODES_SHOWN);
}

static void write_op_counts(hx_buffer *out, json_object *counts) {
    enum { LINE_LENGTH = 80 };
    if (!json_object_is_type(counts, json_type_object) || json_object_object_length(counts) == 0) return;
    size_t line_start = out->size;
    const char *separator = "";
    write_label(out, "ops");
    json_object_object_foreach(counts, op, count) {
        if (out->size - line_start > LINE_LENGTH) {
            hx_buffer_printf(out, ",\n");
            line_start = out->size;
            write_label(out, separator = "");
        }
        hx_buffer_printf(out, "%s%s %s", separator, json_object_get_string(count), op);
        separator = ", ";
    }
    hx_buffer_printf(out, "\n");
}

static void write_batch(hx_buffer *out, const json_object *method) {
    const json_object *batch = member(method, "batch");
    if (!batch) return;
    write_label(out, "  batch");
    size_t rows = (size_t)number_of(batch, "rows");
    if (rows) hx_buffer_printf(out, "%zu row%s%s", rows, plural(rows), member(batch, "reason") ? "; " : "");
    if (member(batch, "reason")) hx_buffer_printf(out, "whole calls only, since %s", text_of(batch, "reason"));
    hx_buffer_printf(out, "\n");
}

static void write_estimate(hx_buffer *out, const json_object *method) {
    if (!member(method, "estimated_cycles")) return;
    write_label(out, "  NPU");
    hx_buffer_printf(out, "about %.3g ms, from a simulation: ", number_of(method, "estimated_ms"));
    write_amount(out, number_of(method, "estimated_cycles"), "");
    hx_buffer_printf(out, " cycles on %s\n", text_of(method, "simulated_soc"));
}

static void write_qat(hx_buffer *out, const json_object *qat) {
    static const struct {
        const char *key, *name, *unit;
        double factor;
        int digits;
    } measures[] = {{"sqnr_db", "SQNR", " dB", 1, 3},
                    {"kl_divergence", "KL divergence", "", 1, 3},
                    {"loss", "loss", "", 1, 3},
                    {"accuracy", "accuracy", "%", 100, 4}};
    write_label(out, "trained");
    hx_buffer_printf(out, "%s for %.0f steps", text_of(qat, "method"), number_of(qat, "steps"));
    const json_object *before = member(qat, "before"), *after = member(qat, "after");
    for (size_t i = 0; i < HX_COUNT(measures); i++)
        if (member(before, measures[i].key))
            hx_buffer_printf(out, ", %s from %.*g to %.*g%s", measures[i].name, measures[i].digits,
                             measures[i].factor * number_of(before, measures[i].key), measures[i].digits,
                             measures[i].factor * number_of(after, measures[i].key), measures[i].unit);
    size_t calls = (size_t)number_of(qat, "held_out_calls");
    hx_buffer_printf(out, " on %zu held-out call%s\n", calls, plural(calls));
}

static void write_method(hx_buffer *out, const json_object *method, bool in_full, bool has_one_part) {
    write_label(out, "method");
    hx_buffer_printf(out, "%s", text_of(method, "name"));
    if (number_of(method, "macs") > 0) {
        hx_buffer_printf(out, ", ");
        write_amount(out, number_of(method, "macs"), "MAC");
    }
    hx_buffer_printf(out, "\n");
    write_tensors(out, "  in", member(method, "inputs"), member(member(method, "batch"), "input_axes"));
    write_tensors(out, "  out", member(method, "outputs"), member(member(method, "batch"), "output_axes"));
    if (has_one_part) write_estimate(out, method);
    if (in_full) write_batch(out, method);
    if (in_full) write_op_counts(out, member(method, "op_counts"));
}

static void write_nodes(hx_buffer *out, const char *label, const json_object *nodes, size_t most) {
    size_t count = length_of(nodes);
    for (size_t i = 0; i < HX_MIN(count, most); i++) {
        const json_object *node = json_object_array_get_idx(nodes, i);
        const char *source = text_of(node, "source");
        write_label(out, i ? "" : label);
        hx_buffer_printf(out, "%s (%s)", text_of(node, "name"), text_of(node, "op"));
        if (member(node, "repeats")) hx_buffer_printf(out, " and %.0f more", number_of(node, "repeats"));
        if (*source) hx_buffer_printf(out, " at %s", source);
        hx_buffer_printf(out, ": %s\n", text_of(node, "reason"));
    }
    if (count > most) hx_buffer_printf(out, "  %10sand %zu more, which `hexcast inspect` lists\n", "", count - most);
}

static bool is_same_refusal(const json_object *a, const json_object *b) {
    return strcmp(text_of(a, "op"), text_of(b, "op")) == 0 && strcmp(text_of(a, "reason"), text_of(b, "reason")) == 0;
}

/* Nodes that are refused for the same op and reason are counted under the first of them. */
static void write_refusals(hx_buffer *out, const json_object *nodes) {
    enum { MOST_GROUPS = 256 };
    json_object *groups = json_object_new_array();
    for (size_t i = 0; groups && i < length_of(nodes); i++) {
        json_object *node = json_object_array_get_idx(nodes, i), *first = NULL;
        for (size_t k = 0; !first && k < HX_MIN(length_of(groups), MOST_GROUPS); k++)
            if (is_same_refusal(json_object_array_get_idx(groups, k), node))
                first = json_object_array_get_idx(groups, k);
        if (first)
            json_object_object_add(
                first, "repeats",
                json_object_new_double(member(first, "repeats") ? number_of(first, "repeats") + 1 : 1));
        else
            json_object_array_add(groups, json_object_get(node));
    }
    write_nodes(out, "refused", groups, SIZE_MAX);
    json_object_put(groups);
}

/* Prints the program's image options in the form of flags, such as "--resize 256". */
static void write_image_recipe(hx_buffer *out, json_object *recipe) {
    if (!json_object_is_type(recipe, json_type_object) || json_object_object_length(recipe) == 0) return;
    hx_buffer_printf(out, "  %-9s", "images");
    json_object_object_foreach(recipe, flag, value) {
        hx_buffer_printf(out, " --%s %s", flag, length_of(value) ? "" : text_of(recipe, flag));
        for (size_t i = 0; i < length_of(value); i++)
            hx_buffer_printf(out, "%s%g", i ? "," : "", json_object_get_double(json_object_array_get_idx(value, i)));
    }
    hx_buffer_printf(out, "\n");
}

static void write_ddr(hx_buffer *out, const json_object *ddr) {
    static const char *const figures[][2] = {{"read_bytes", " read, "},
                                             {"write_bytes", " written, "},
                                             {"spill_bytes", " spilled, "},
                                             {"fill_bytes", " filled"}};
    write_label(out, "DDR");
    for (size_t i = 0; i < HX_COUNT(figures); i++) {
        write_amount(out, number_of(ddr, figures[i][0]), "B");
        hx_buffer_printf(out, "%s", figures[i][1]);
    }
    hx_buffer_printf(out, " (QNN's estimate)\n");
}

static void write_placement(hx_buffer *out, const json_object *report, bool in_full) {
    size_t partitions = (size_t)number_of(report, "npu_partitions"), on_cpu = length_of(member(report, "cpu_nodes"));
    write_label(out, "NPU");
    if (member(report, "npu_mac_share"))
        hx_buffer_printf(out, "%.1f%% of MACs in ", 100 * number_of(report, "npu_mac_share"));
    hx_buffer_printf(out, "%zu partition%s; %zu node%s on the CPU\n", partitions, plural(partitions), on_cpu,
                     plural(on_cpu));
    if (member(report, "ddr")) write_ddr(out, member(report, "ddr"));
    write_nodes(out, "CPU", member(report, "cpu_nodes"), in_full ? SIZE_MAX : MAX_NODES_SHOWN);
}

static void write_quantization(hx_buffer *out, const json_object *quantization, bool in_full) {
    json_object *counts = member(quantization, "nodes");
    if (!json_object_is_type(counts, json_type_object) || !number_of(quantization, "calibration_calls")) return;
    write_label(out, "nodes");
    json_object_object_foreach(counts, precision, count) if (json_object_get_int(count))
        hx_buffer_printf(out, "%d %s, ", json_object_get_int(count), precision);
    size_t calls = (size_t)number_of(quantization, "calibration_calls");
    hx_buffer_printf(out, "calibrated on %zu call%s\n", calls, plural(calls));
    write_nodes(out, "float", member(quantization, "kept_float"), in_full ? SIZE_MAX : MAX_NODES_SHOWN);
}

static void write_validation(hx_buffer *out, const json_object *validation) {
    if (!member(validation, "sqnr_db")) return;
    write_label(out, "auto");
    write_score(out, number_of(validation, "sqnr_db"));
    size_t calls = (size_t)number_of(validation, "calls");
    hx_buffer_printf(out, " by cross-validation on %zu call%s, with a margin of %.1f dB\n", calls, plural(calls),
                     number_of(validation, "margin_db"));
}

static void write_tuning(hx_buffer *out, const json_object *tuning) {
    if (!tuning) return;
    write_label(out, "tuning");
    hx_buffer_printf(out, "%.2f times as fast as the default, after %.0f trials%s\n", number_of(tuning, "speedup"),
                     number_of(tuning, "tried"),
                     json_object_get_boolean(member(tuning, "complete")) ? "" : "; a longer search may find more");
}

static void write_verdict(hx_buffer *out, const json_object *report) {
    write_label(out, member(report, "kl_divergence") ? "logits" : "SQNR");
    if (!json_object_get_boolean(member(report, "verified"))) {
        hx_buffer_printf(out, "unverified\n");
        return;
    }
    const char *engine = text_of(report, "verified_on");
    write_accuracy(out, report);
    hx_buffer_printf(out, " against the %s", member(report, "reference") ? "trained model in float" : "reference");
    if (*engine) hx_buffer_printf(out, ", on the %s", strcmp(engine, "cpu") == 0 ? "CPU" : engine);
    hx_buffer_printf(out, "\n");
}

static void write_socs(hx_buffer *out, const json_object *report) {
    const json_object *socs = member(report, "socs");
    if (!length_of(socs)) hx_buffer_printf(out, "the CPU");
    for (size_t i = 0; i < length_of(socs); i++)
        hx_buffer_printf(out, "%s%s", i ? ", " : "", json_object_get_string(json_object_array_get_idx(socs, i)));
}

static void write_heading(hx_buffer *out, const char *path, const json_object *report, bool is_program) {
    hx_buffer_printf(out, "%s: ", path);
    if (is_program) {
        hx_buffer_printf(out, "%s for ", text_of(report, "precision"));
        write_socs(out, report);
    } else if (strcmp(text_of(report, "kind"), "executorch") == 0)
        hx_buffer_printf(out, "an ExecuTorch program%s%s", member(report, "soc") ? " for " : "",
                         member(report, "soc") ? text_of(report, "soc") : "");
    else
        hx_buffer_printf(out, "an %s model", strcmp(text_of(report, "kind"), "onnx") == 0 ? "ONNX" : "exported");
    if (member(report, "qnn_version")) hx_buffer_printf(out, ", QAIRT %s", text_of(report, "qnn_version"));
    if (member(report, "parameters")) {
        hx_buffer_printf(out, ", ");
        write_amount(out, number_of(report, "parameters"), "");
        hx_buffer_printf(out, " parameters");
    }
    if (member(report, "file_bytes")) {
        hx_buffer_printf(out, ", ");
        write_amount(out, number_of(report, "file_bytes"), "B");
    }
    hx_buffer_printf(out, "\n");
}

static void write_outcome(hx_buffer *out, const json_object *report, bool in_full) {
    write_quantization(out, member(report, "quantization"), in_full);
    for (size_t i = 0; i < length_of(member(report, "qat")); i++)
        write_qat(out, json_object_array_get_idx(member(report, "qat"), i));
    write_validation(out, member(report, "cross_validation"));
    if (member(report, "soc")) write_placement(out, report, in_full);
    write_tuning(out, member(report, "tuning"));
    if (member(report, "precision")) write_verdict(out, report);
}

static void write_part(hx_buffer *out, const json_object *part, bool in_full) {
    const json_object *methods = member(part, "methods");
    hx_buffer_printf(out, "for ");
    write_socs(out, part);
    hx_buffer_printf(out, "\n");
    for (size_t i = 0; i < length_of(methods); i++) {
        const json_object *method = json_object_array_get_idx(methods, i);
        if (!member(method, "estimated_cycles")) continue;
        write_label(out, "method");
        hx_buffer_printf(out, "%s\n", text_of(method, "name"));
        write_estimate(out, method);
    }
    write_outcome(out, part, in_full);
}

void cli_summarize_program(cli_context *cli, const json_object *report) {
    hx_buffer *out = &cli->out;
    bool in_full = cli->command->id == HX_CMD_INSPECT, is_program = member(report, "precision");
    const json_object *methods = member(report, "methods"), *parts = member(report, "parts");
    write_heading(out, in_full ? cli->settings.operands.items[0] : cli->settings.output, report, is_program);
    for (size_t i = 0; i < length_of(methods); i++)
        write_method(out, json_object_array_get_idx(methods, i), in_full, !parts);
    write_tensors(out, "state", member(report, "state"), NULL);
    write_image_recipe(out, member(report, "images"));
    write_refusals(out, member(report, "unsupported"));
    if (!parts) write_outcome(out, report, in_full);
    for (size_t i = 0; i < length_of(parts); i++) write_part(out, json_object_array_get_idx(parts, i), in_full);
    for (size_t i = 0; i < length_of(methods); i++) {
        const char *graph = text_of(json_object_array_get_idx(methods, i), "graph");
        if (*graph) hx_buffer_printf(out, "\n%s", graph);
    }
}

hx_status cli_show_report(cli_context *cli, hx_report *report, cli_summary_fn *summarize, hx_error *error) {
    static const char *const warning_keys[] = {"warnings", "missed"};
    json_object *parsed = json_tokener_parse(hx_report_json(report));
    for (size_t k = 0; k < HX_COUNT(warning_keys); k++) {
        const json_object *messages = member(parsed, warning_keys[k]);
        for (size_t i = 0; i < length_of(messages); i++)
            cli->host.log(cli->host.user, HX_LOG_WARNING,
                          json_object_get_string(json_object_array_get_idx(messages, i)));
    }
    if (parsed && summarize) summarize(cli, parsed);
    if (summarize && cli->settings.json) {
        cli->out.size = 0;
        hx_buffer_printf(&cli->out, "%s", hx_report_json(report));
    }
    cli->missed_threshold = hx_report_missed_threshold(report);
    hx_status status = parsed ? HX_OK : hx_fail(error, HX_INTERNAL, "the report is not valid JSON");
    json_object_put(parsed);
    hx_report_destroy(report);
    return status;
}
