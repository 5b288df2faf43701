#include "tools/cli/host/device_report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "device/redact.h"
#include "formats/json.h"

static const char *const result_names[] = {
    [HX_TRIAL_PASSED] = "passed", [HX_TRIAL_FAILED] = "failed", [HX_TRIAL_SKIPPED] = "skipped"};

static void write_fact(cli_context *cli, const char *key, const char *label, const char *text) {
    if (cli->settings.json)
        hx_json_add_text(&cli->out, key, text && *text ? text : NULL);
    else if (text && *text)
        hx_buffer_printf(&cli->out, "%-22s%s\n", label, text);
}

static void write_number(cli_context *cli, const hx_json *npu, const char *key, const char *label) {
    int64_t number = hx_json_int(hx_json_member(npu, key));
    if (!number)
        write_fact(cli, key, label, NULL);
    else if (cli->settings.json)
        hx_json_add_int(&cli->out, key, number);
    else
        hx_buffer_printf(&cli->out, "%-22s%" PRId64 "\n", label, number);
}

static void write_facts(cli_context *cli, const hx_checkup *checkup, const hx_qnn_diagnosis *compiler) {
    hx_device *device = checkup->device;
    write_fact(cli, "version", "hexcast", hx_version());
    write_fact(cli, "machine", "machine", device->machine);
    write_fact(cli, "android", "Android", device->android);
    write_fact(cli, "system", "system", device->system);
    write_fact(cli, "glibc", "glibc", device->glibc);
    write_fact(cli, "chip", "chip", device->chip);
    write_number(cli, checkup->npu, "soc_id", "  QNN's id");
    write_number(cli, checkup->npu, "htp_version", "  HTP version");
    write_number(cli, checkup->npu, "vtcm_mb", "  VTCM in MB");
    write_fact(cli, "soc", "compiled for", compiler->soc);
    write_fact(cli, "compiler_qnn_version", "  by QAIRT", compiler->qairt_version);
    write_fact(cli, "libraries", "libraries", device->qnn.source);
    write_fact(cli, "qnn_version", "  QAIRT", hx_json_text(hx_json_member(checkup->npu, "qnn_version")));
    const char *slash = strrchr(device->fastrpc, '/');
    write_fact(cli, "fastrpc", "  FastRPC", slash ? slash + 1 : "not found");
}

static void write_trial_json(const hx_trial *trial, hx_buffer *out) {
    hx_json_open(out, NULL, '{');
    hx_json_add_text(out, "name", trial->name);
    hx_json_add_text(out, "result", result_names[trial->result]);
    hx_json_add_text(out, "reason", *trial->reason ? trial->reason : NULL);
    hx_json_add_real(out, "measured_ms", trial->measured_ms ? trial->measured_ms : NAN);
    hx_json_add_real(out, "estimated_ms", trial->estimated_ms ? trial->estimated_ms : NAN);
    hx_json_close(out, "}");
}

static void write_trial_text(const hx_trial *trial, const char *last_failure, hx_buffer *out) {
    hx_buffer_printf(out, "%-22s%s", trial->name, result_names[trial->result]);
    if (trial->measured_ms) hx_buffer_printf(out, ", measured %.3f ms", trial->measured_ms);
    if (trial->estimated_ms) hx_buffer_printf(out, ", estimated %.3f ms", trial->estimated_ms);
    bool repeats = strcmp(last_failure, trial->reason) == 0;
    if (*trial->reason) hx_buffer_printf(out, ": %s", repeats ? "as above" : trial->reason);
    hx_buffer_printf(out, "\n");
}

void cli_write_device_report(cli_context *cli, const hx_checkup *checkup, const hx_qnn_diagnosis *compiler) {
    const hx_trial *trials = checkup->trials.items;
    if (cli->settings.json) {
        hx_json_open(&cli->out, "report", '{');
        write_facts(cli, checkup, compiler);
        hx_json_open(&cli->out, "trials", '[');
        for (size_t i = 0; i < checkup->trials.count; i++) write_trial_json(&trials[i], &cli->out);
        hx_json_close(&cli->out, "]}");
        return;
    }
    hx_buffer_printf(&cli->out,
                     "\nFor a bug report, copy this block. It has no user names, addresses or paths.\n```\n");
    write_facts(cli, checkup, compiler);
    hx_buffer_printf(&cli->out, "\n");
    const char *last_failure = "";
    for (size_t i = 0; i < checkup->trials.count; i++) {
        write_trial_text(&trials[i], last_failure, &cli->out);
        if (trials[i].result == HX_TRIAL_FAILED) last_failure = trials[i].reason;
    }
    hx_buffer_printf(&cli->out, "```\n");
}
