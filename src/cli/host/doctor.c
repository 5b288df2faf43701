#include "backends/qnn/prepare/doctor.h"
#include "backends/cpu/cpu.h"
#include "cli/host/commands.h"
#include "cli/model.h"
#include "tensorio/json.h"

static void write_json(hx_buffer *out, const hx_qnn_diagnosis *qnn) {
    const char *const members[][2] = {
        {"version", hx_version()},
        {"cpu_kernels", hx_cpu_best_isa()},
        {"qnn_folder", qnn->folder},
        {"qnn_found_by", qnn->found_by},
        {"qnn_version", qnn->qairt_version},
        {"qnn_api_version", qnn->api_version},
        {"soc", qnn->soc},
        {"measured_on", hx_engine_name(qnn->engine)},
    };
    for (size_t i = 0; i < HX_COUNT(members); i++) {
        hx_buffer_printf(out, "%c\"%s\":", i ? ',' : '{', members[i][0]);
        hx_json_write_string(out, members[i][1]);
    }
    hx_buffer_printf(out, "}");
}

/* As far as the diagnosis got. */
static void write_text(hx_buffer *out, const hx_qnn_diagnosis *qnn) {
    hx_buffer_printf(out, "hexcast %s\n  CPU       %s kernels\n", hx_version(), hx_cpu_best_isa());
    if (*qnn->folder) hx_buffer_printf(out, "  QNN       %s (from %s)\n", qnn->folder, qnn->found_by);
    if (*qnn->qairt_version) hx_buffer_printf(out, "  QAIRT     %s, API %s\n", qnn->qairt_version, qnn->api_version);
    if (qnn->engine != HX_ENGINE_CPU)
        hx_buffer_printf(out, "  self-test a graph compiled for %s gave the right result on %s\n", qnn->soc,
                         cli_engine_phrase(qnn->engine));
}

static hx_status doctor_command(cli_context *cli, hx_error *error) {
    hx_qnn_diagnosis qnn;
    hx_status status = hx_qnn_diagnose(&cli->host, cli->settings.qnn_dir, cli->settings.compile.soc, &qnn, error);
    if (!cli->settings.json) write_text(&cli->out, &qnn);
    if (cli->settings.json && status == HX_OK) write_json(&cli->out, &qnn);
    return status;
}

const cli_command cli_doctor_command = {
    .id = CLI_DOCTOR,
    .name = "doctor",
    .synopsis = "[OPTION...]",
    .summary = "Find Qualcomm's libraries, and run a tiny graph on them",
    .example = "--soc SM8750",
    .run = doctor_command,
};
