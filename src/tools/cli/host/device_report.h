/* The report that ends `doctor --device`. It is for pasting into a bug, so it names no user, address or path. */
#ifndef HX_TOOLS_CLI_HOST_DEVICE_REPORT_H
#define HX_TOOLS_CLI_HOST_DEVICE_REPORT_H

#include "device/checkup.h"
#include "npu/prepare/doctor.h"
#include "tools/cli/context.h"

/* Appends to cli->out: text, or under --json the member "report" of the open object. */
void cli_write_device_report(cli_context *cli, const hx_checkup *checkup, const hx_qnn_diagnosis *compiler);

#endif
