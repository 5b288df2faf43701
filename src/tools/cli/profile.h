/* bench --profile and --trace: where the time of one call goes. */
#ifndef HX_TOOLS_CLI_PROFILE_H
#define HX_TOOLS_CLI_PROFILE_H

#include "tools/cli/model.h"

/* Makes up to `most_calls` more calls, and describes the one of median length. Adds to the context's output: text, or
 * under --json a member for an object that is still open. */
hx_status cli_profile(cli_context *cli, cli_model *model, size_t most_calls, hx_error *error);

#endif
