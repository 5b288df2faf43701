/* `hexcast generate`. The text is always handled on this machine, and the tokens may come from a device. */
#ifndef HX_TOOLS_CLI_HOST_GENERATE_H
#define HX_TOOLS_CLI_HOST_GENERATE_H

#include "device/device.h"
#include "hexcast/generate.h"
#include "tools/cli/context.h"

/* Does what the command's options ask of the generator. `*engine` is read after each generation. */
hx_status cli_generate_with(cli_context *cli, hx_generator *generator, const hx_engine *engine, hx_error *error);

/* `words` is the command for hexcast-run, which is run once for each prompt. */
hx_status cli_generate_on_device(cli_context *cli, hx_device *device, const hx_module *module, const hx_words *words,
                                 hx_error *error);

#endif
