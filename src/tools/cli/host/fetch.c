/* The `fetch` command. --device fetches what it needs by itself, so this is for working offline, and for apps. */
#include "device/archives.h"
#include "formats/json.h"
#include "hxp/part.h"
#include "hxp/program_file.h"
#include "npu/prepare/doctor.h"
#include "tools/cli/host/commands.h"

static hx_status report(cli_context *cli, const char *release, hx_error *error) {
    const char *folder;
    HX_TRY(hx_fetch_device_qnn(&cli->arena, release, &folder, error));
    if (cli->settings.json) {
        hx_json_open(&cli->out, NULL, '{');
        hx_json_add_text(&cli->out, "qnn_folder", folder);
        hx_json_close(&cli->out, "}");
    } else {
        hx_buffer_printf(&cli->out, "%s\n", folder);
    }
    return HX_OK;
}

static hx_status fetch_for_program(cli_context *cli, const char *path, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(&cli->host, path, &file, error));
    hx_module module = {.ir.arena.host = &cli->host};
    hx_parts parts = {0};
    hx_status status = hx_list_parts(&cli->arena, file, &parts, error);
    int newest_htp = 0;
    for (size_t i = 0; status == HX_OK && i < parts.count; i++)
        if (parts.items[i].socs.count) newest_htp = HX_MAX(newest_htp, parts.items[i].socs.items->htp_version);
    if (status == HX_OK) status = hx_module_read(file, false, &module, error);
    hx_blob_release(file);
    if (status == HX_OK && module.contexts.count == 0)
        status = hx_fail(error, HX_UNSUPPORTED, "it is a program for the CPU, which needs no libraries");
    if (status == HX_OK)
        status = report(cli, hx_release_for_htp(module.contexts.items->qairt_version, newest_htp), error);
    else
        hx_error_prefix(error, "%s", path);
    hx_module_free(&module);
    return status;
}

static hx_status fetch_command(cli_context *cli, hx_error *error) {
    hx_strings programs = cli->settings.operands;
    if (programs.count > 1) return hx_fail(error, HX_BAD_ARGUMENT, "unexpected argument '%s'", programs.items[1]);
    if (programs.count) return fetch_for_program(cli, programs.items[0], error);
    hx_qnn_diagnosis qnn;
    HX_TRY(hx_qnn_diagnose(&cli->host, cli->settings.qnn_dir, NULL, &qnn, error));
    return report(cli, qnn.qairt_version, error);
}

const cli_command cli_fetch_command = {
    .id = HX_CMD_FETCH,
    .name = "fetch",
    .synopsis = "[PROGRAM.hxp] [OPTION...]",
    .summary = "Fetch Qualcomm's libraries for a Linux board, and print their folder",
    .example = "model.hxp",
    .several_operands = true,
    .run = fetch_command,
};
