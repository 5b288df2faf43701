/* Which method a command calls, and on what data. */
#ifndef HX_TOOLS_CLI_SELECTION_H
#define HX_TOOLS_CLI_SELECTION_H

#include "ir/module.h"
#include "tools/cli/context.h"

typedef struct cli_selection {
    size_t index;
    const hx_method_info *method; /* if the data is to be padded, its tensors have the data's length */
    hx_batch batch;               /* only with --input */
    hx_dataset *data;             /* NULL without --input; the caller closes it, after a failure too */
    const hx_padding *padding;    /* NULL unless the method takes padding. Its length too is the data's */
} cli_selection;

/* Chooses the method that --method names, or else the method whose input shapes fit the data, and opens --input. */
hx_status cli_select(cli_context *cli, const hx_module *module, cli_selection *out, hx_error *error);

#endif
