#include "tools/cli/host/training_data.h"

#include <string.h>

#include "data/data_files.h"
#include "data/export.h"
#include "data/target.h"
#include "hxp/batch_note.h"
#include "runtime/program.h"
#include "tools/cli/train/training.h"

/* Unless the model takes its labels itself, the data gets one more input, with a label for each row. */
static hx_status add_labels(cli_context *cli, hx_dataset_options *options, hx_batch *batch, hx_error *error) {
    const char *loss = hx_module_note(options->program, HX_LOSS_NOTE), *name = cli->settings.train.target;
    if (!loss || strcmp(loss, hx_loss_name(HX_LOSS_CROSS_ENTROPY)) != 0) return HX_OK;
    hx_type type = {HX_I64, HX_SHAPE(HX_MAX(batch->rows, 1))};
    hx_tensor_info labels = hx_type_info(&type, name ? name : HX_TARGET_INPUT);
    return hx_append_target(&cli->arena, labels, (hx_batch_axis){0, 1}, options, batch, error);
}

hx_status cli_stage_training_data(cli_context *cli, const hx_module *program, const char *data, hx_class_list *classes,
                                  const char *folder, hx_error *error) {
    hx_data_files files;
    HX_TRY(hx_data_files_find(&cli->arena, data, &files, error));
    if (!files.are_images) return hx_tensor_files_export(&cli->host, cli->program->formats, data, folder, error);

    hx_method_info method;
    hx_batch batch;
    size_t index;
    HX_TRY(hx_module_find_method(program, "forward", &index, error));
    HX_TRY(hx_describe_method(&cli->arena, &program->methods.items[index], &method, error));
    HX_TRY(hx_method_batch(&cli->arena, program, &program->methods.items[index], &batch, error));
    hx_dataset_options options = cli_training_data_options(cli, program, classes, &batch);
    options.inputs = method.inputs;
    options.input_count = method.input_count;
    HX_TRY(add_labels(cli, &options, &batch, error));
    method.inputs = options.inputs;
    method.input_count = options.input_count;
    hx_dataset *dataset;
    HX_TRY(hx_dataset_open(data, &options, &dataset, error));
    hx_status status = hx_dataset_export(&cli->host, dataset, &method, folder, error);
    hx_dataset_close(dataset);
    return status;
}
