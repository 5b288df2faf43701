#include "tools/cli/chip.h"

#include "formats/json.h"
#include "qnn/connection.h"
#include "qnn/search.h"

void cli_add_chip_json(hx_npu_facts npu, hx_buffer *out) {
    hx_json_add_text(out, "qnn_version", npu.qairt_version);
    hx_json_add_int(out, "soc_id", npu.soc_id);
    hx_json_add_int(out, "htp_version", npu.htp_version);
    hx_json_add_int(out, "vtcm_mb", npu.vtcm_mb);
}

static hx_status describe_chip(cli_context *cli, hx_error *error) {
    hx_qnn_location location;
    const hx_qnn *qnn;
    HX_TRY(hx_qnn_find_libraries(cli->settings.qnn_dir, &location, error));
    HX_TRY(hx_qnn_connect(&(hx_qnn_settings){location.folder}, &qnn, error));
    hx_json_open(&cli->out, NULL, '{');
    cli_add_chip_json((hx_npu_facts){qnn->versions.qairt, qnn->soc_id, qnn->htp_version, qnn->vtcm_mb}, &cli->out);
    hx_json_close(&cli->out, "}");
    hx_qnn_disconnect();
    return HX_OK;
}

const cli_command cli_chip_command = {
    .id = HX_CMD_DOCTOR,
    .name = "doctor",
    .synopsis = "[OPTION...]",
    .summary = "Print, as JSON, what Qualcomm's libraries say of this chip",
    .example = "--qnn lib",
    .run = describe_chip,
};
