/* What QNN says of a device's chip. */
#ifndef HX_CLI_CHIP_H
#define HX_CLI_CHIP_H

#include "qnn/npu.h"
#include "tools/cli/cli.h"

/* `hexcast-run doctor`. It does not open the NPU, so it answers even where that fails. */
extern const cli_command cli_chip_command;

/* Adds the release, the chip's id, its HTP version and its VTCM to an open JSON object. */
void cli_add_chip_json(hx_npu_facts npu, hx_buffer *out);

#endif
