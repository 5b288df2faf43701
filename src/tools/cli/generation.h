/* What `generate` shares between hexcast, which deals in text, and hexcast-run, which deals in tokens.
 *
 * hexcast-run reads its prompt from standard input: token ids in decimal, or for speech, float32 samples. It prints
 * each new token's id on a line as it comes, and then a line of JSON with the members that cli_add_outcome writes. */
#ifndef HX_TOOLS_CLI_GENERATION_H
#define HX_TOOLS_CLI_GENERATION_H

#include "formats/json_tree.h"
#include "generate/settings.h"
#include "tools/cli/context.h"

/* Adds how a generation ended and how fast it was to the open JSON object. */
void cli_add_outcome(hx_buffer *json, const hx_generation *result, hx_engine engine);
/* Reads those members back. */
void cli_read_outcome(const hx_json *json, const hx_generation_settings *settings, hx_generation *result,
                      hx_engine *out_engine);

/* Tokens a second, or 0 if there were none. */
double cli_token_rate(size_t tokens, double milliseconds);

/* Writes to standard output at once. A reader that has gone, as `head` does, gives HX_CANCELLED. */
hx_status cli_print_now(const char *text, size_t size, hx_error *error);

#endif
