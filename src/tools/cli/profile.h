/* bench --profile and --trace: where the time of one call goes. */
#ifndef HX_TOOLS_CLI_PROFILE_H
#define HX_TOOLS_CLI_PROFILE_H

#include "tools/cli/model.h"

/* Profiles up to `most_calls` more calls, and describes the call of median duration in cli->out. Under --json, it adds
 * the member "profile" to the object that the caller has left open. */
hx_status cli_profile(cli_context *cli, cli_model *model, size_t most_calls, hx_error *error);

#endif
