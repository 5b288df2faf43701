#include <strings.h>

#include "cpu/cpu.h"
#include "formats/json.h"
#include "npu/prepare/doctor.h"
#include "tools/cli/host/commands.h"
#include "tools/cli/host/device_report.h"
#include "tools/cli/model.h"

/* Writes each finding at once, so that after a failure the text still shows what was found before it. */
static void note(cli_context *cli, const char *key, const char *label, const char *text) {
    if (cli->settings.json)
        hx_json_add_text(&cli->out, key, text);
    else if (*text)
        hx_buffer_printf(&cli->out, "%-14s%s\n", label, text);
}

static void note_success(cli_context *cli, hx_engine engine) {
    if (cli->settings.json) {
        hx_json_add_text(&cli->out, "measured_on", hx_engine_name(engine));
    } else {
        hx_buffer_printf(&cli->out, "A test graph gave the right result on %s%s.\n", cli_engine_phrase(engine),
                         cli->settings.device.address ? " of the device" : "");
    }
}

static hx_status examine_host(cli_context *cli, const char *soc, hx_qnn_diagnosis *qnn, hx_error *error) {
    hx_status status = hx_qnn_diagnose(&cli->host, cli->settings.qnn_dir, soc, qnn, error);
    note(cli, "qnn_folder", "QNN folder", qnn->folder);
    note(cli, "qnn_found_by", "found by", *cli->qnn_wheel ? "the onnxruntime-qnn wheel" : qnn->found_by);
    note(cli, "qnn_version", "QAIRT", qnn->qairt_version);
    note(cli, "qnn_api_version", "QNN API", qnn->api_version);
    note(cli, "soc", "compiled for", qnn->soc);
    return status;
}

/* Finds the device's chip, and checks that this machine can compile for it. */
static hx_status examine_compiler(cli_context *cli, const hx_device *device, hx_qnn_diagnosis *qnn, hx_error *error) {
    const char *soc = cli->settings.soc;
    if (!soc || strcasecmp(soc, "auto") == 0) {
        if (!hx_device_emulates(device)) HX_TRY(hx_device_require_soc(device, error));
        soc = device->soc ? device->soc->name : NULL;
    }
    return examine_host(cli, soc, qnn, error);
}

static hx_status examine_device(cli_context *cli, hx_device *device, hx_error *error) {
    HX_TRY(hx_device_open(device, &cli->host, &cli->settings.device, error));
    note(cli, "device", "device", device->options.address);
    note(cli, "machine", "  machine", device->machine);
    note(cli, "android", "  Android", device->android);
    note(cli, "chip", "  chip", device->chip);
    note(cli, "device_dir", "  folder", device->folder);
    note(cli, "device_qnn", "  own QNN", device->own_qnn);

    hx_checkup checkup = {device};
    hx_qnn_diagnosis qnn = {.soc = ""};
    hx_error cause;
    hx_status status = examine_compiler(cli, device, &qnn, &cause);
    HX_TRY(hx_checkup_record(&checkup, (hx_trial){"compiler"}, status, &cause, error));
    if (status == HX_OK) HX_TRY(hx_checkup_run(&checkup, qnn.soc, qnn.qairt_version, error));
    if (checkup.runs_test_graph) note_success(cli, hx_device_emulates(device) ? HX_ENGINE_EMULATOR : HX_ENGINE_DEVICE);
    cli_write_device_report(cli, &checkup, &qnn);
    if (checkup.first_failure.code == HX_OK) return HX_OK;
    cli->error_joins_result = true;
    return hx_fail(error, checkup.first_failure.code, "%s", checkup.first_failure.message);
}

static hx_status doctor_command(cli_context *cli, hx_error *error) {
    if (cli->settings.json) hx_json_open(&cli->out, NULL, '{');
    note(cli, "version", "hexcast", hx_version());
    note(cli, "cpu_kernels", "CPU kernels", hx_cpu_best_isa());
    if (cli->settings.device.address) {
        hx_device device;
        hx_status status = examine_device(cli, &device, error);
        hx_device_close(&device);
        HX_TRY(status);
    } else {
        hx_qnn_diagnosis qnn;
        HX_TRY(examine_host(cli, cli->settings.soc, &qnn, error));
        note_success(cli, qnn.engine);
    }
    if (cli->settings.json) hx_json_close(&cli->out, "}");
    return HX_OK;
}

const cli_command cli_doctor_command = {
    .id = HX_CMD_DOCTOR,
    .name = "doctor",
    .synopsis = "[--device D] [OPTION...]",
    .summary = "Find Qualcomm's libraries, and try them here or on a device",
    .example = "--device ssh:board",
    .run = doctor_command,
};
