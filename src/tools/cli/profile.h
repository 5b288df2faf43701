/* bench --profile and --trace: where the time of one call goes. */
#ifndef HX_TOOLS_CLI_PROFILE_H
#define HX_TOOLS_CLI_PROFILE_H

#include "tools/cli/estimate.h"

/* Profiles up to `most_calls` more calls, and describes the call of median duration in cli->out. Under --json, it adds
 * the member "profile" to the object that the caller has left open. On the emulator, the NPU's part is simulated. */
hx_status cli_profile(cli_context *cli, cli_model *model, const cli_estimate *estimate, size_t most_calls,
                      hx_error *error);

#endif
