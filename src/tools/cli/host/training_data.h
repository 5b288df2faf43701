/* Prepares training data for a device, whose runner reads no images. */
#ifndef HX_TOOLS_CLI_HOST_TRAINING_DATA_H
#define HX_TOOLS_CLI_HOST_TRAINING_DATA_H

#include "tools/cli/context.h"

/* Converts the DATA of `train` into tensor files in `folder`. Images get their labels by `classes`, as in
 * hx_dataset_options. */
hx_status cli_stage_training_data(cli_context *cli, const hx_module *program, const char *data, hx_class_list *classes,
                                  const char *folder, hx_error *error);

#endif
