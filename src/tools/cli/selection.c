#include "tools/cli/selection.h"

#include "data/batching.h"
#include "hxp/batch_note.h"
#include "hxp/padding_note.h"
#include "hxp/training.h"
#include "runtime/program.h"

typedef enum fit { DOES_NOT_FIT, FITS_PADDED_IN_BATCHES, FITS_PADDED, FITS_IN_BATCHES, FITS_EXACTLY } fit;

static hx_status open_dataset(cli_context *cli, const hx_host *host, const hx_module *module, cli_selection *selection,
                              hx_error *error) {
    hx_dataset_options options = {.host = host,
                                  .formats = cli->program->formats,
                                  .inputs = selection->method->inputs,
                                  .input_count = selection->method->input_count,
                                  .batch = &selection->batch,
                                  .images = &cli->settings.images,
                                  .program = module,
                                  .needs_normalization = cli->runs_pte,
                                  .padding = selection->padding};
    return hx_dataset_open(cli->settings.input, &options, &selection->data, error);
}

/* Sets the selection's batch, padding and data. */
static hx_status open_data(cli_context *cli, const hx_host *host, const hx_module *module, cli_selection *selection,
                           hx_error *error) {
    HX_TRY(hx_method_batch(&cli->arena, module, &module->methods.items[selection->index], &selection->batch, error));
    HX_TRY(hx_method_padding(&cli->arena, module, selection->index, &selection->padding, error));
    return open_dataset(cli, host, module, selection, error);
}

/* The length of the selection's data if it needs padding, and else 0. */
static int64_t short_length(const cli_selection *selection) {
    int64_t longest = hx_dataset_describe(selection->data).longest;
    return selection->padding && longest < selection->padding->length ? longest : 0;
}

/* Gives the selection's tensors the length of its data, so that results are saved at that length. */
static hx_status shorten(hx_arena *arena, cli_selection *selection, int64_t length, hx_error *error) {
    hx_method_info *method = hx_arena_copy(arena, selection->method, 1, sizeof *method);
    hx_padding *padding = hx_arena_copy(arena, selection->padding, 1, sizeof *padding);
    size_t input_count = selection->method->input_count, count = input_count + selection->method->output_count;
    hx_tensor_info *tensors = HX_NEW(arena, hx_tensor_info, count);
    const hx_tensor_info **listed = HX_NEW(arena, const hx_tensor_info *, count);
    if (!method || !padding || !tensors || !listed) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        bool is_input = i < input_count;
        size_t k = is_input ? i : i - input_count;
        uint32_t axes = (is_input ? padding->input_axes : padding->output_axes)[k];
        tensors[i] = hx_tensor_at_length((is_input ? method->inputs : method->outputs)[k], axes, length);
        listed[i] = &tensors[i];
        /* A model that treats each position alone may have the length as its batch. The data is then one such batch. */
        hx_batch_axis *batch = &(is_input ? selection->batch.inputs : selection->batch.outputs)[k];
        if (batch->axis >= 0 && axes >> batch->axis & 1) selection->batch.rows = length;
        for (int axis = 0; axis < batch->axis; axis++)
            if (axes >> axis & 1) batch->outer = batch->outer / padding->length * length;
    }
    method->inputs = listed, method->outputs = listed + input_count;
    padding->length = length;
    selection->method = method, selection->padding = padding;
    return HX_OK;
}

/* Whether a shorter method of the same family has room for the data too. */
static hx_status has_shorter(cli_context *cli, const hx_module *module, const cli_selection *trial, bool *out,
                             hx_error *error) {
    for (size_t m = 0; m < module->methods.count; m++) {
        const hx_padding *other;
        HX_TRY(hx_method_padding(&cli->arena, module, m, &other, error));
        *out |= other && other->family == trial->padding->family && other->length >= short_length(trial) &&
                other->length < trial->padding->length;
    }
    return HX_OK;
}

static hx_status try_method(cli_context *cli, const hx_module *module, cli_selection trial, fit *out_fit,
                            hx_error *error) {
    if (!cli->settings.input) {
        *out_fit = trial.method->input_count ? DOES_NOT_FIT : FITS_EXACTLY;
        return HX_OK;
    }
    hx_status status = open_data(cli, NULL, module, &trial, error);
    *out_fit = status != HX_OK ? DOES_NOT_FIT : hx_dataset_describe(trial.data).exact ? FITS_EXACTLY : FITS_IN_BATCHES;
    if (status == HX_OK && short_length(&trial)) {
        bool is_too_long = false;
        status = has_shorter(cli, module, &trial, &is_too_long, error);
        *out_fit = is_too_long ? DOES_NOT_FIT : *out_fit == FITS_EXACTLY ? FITS_PADDED : FITS_PADDED_IN_BATCHES;
    }
    hx_dataset_close(trial.data);
    return status == HX_BAD_INPUT ? HX_OK : status;
}

/* Whether a method only returns constants, as those that hold a .pte's settings do. Such a method is never chosen
 * automatically. */
static bool is_setting(const hx_graph *graph) {
    return graph->input_count == 0 && graph->node_count == 0 && graph->variable_count == 0;
}

static hx_status choose_by_shape(cli_context *cli, const hx_module *module, const hx_method_info *methods,
                                 size_t *out_index, hx_error *error) {
    size_t count = module->methods.count, candidates = 0;
    fit best = DOES_NOT_FIT;
    bool is_tied = false;
    for (size_t m = 0; m < count; m++) {
        if (is_setting(module->methods.items[m].graph)) continue;
        fit found;
        HX_TRY(try_method(cli, module, (cli_selection){m, &methods[m]}, &found, error));
        if (found >= best) is_tied = found == best;
        if (candidates++ == 0 || found > best) *out_index = m;
        best = HX_MAX(best, found);
    }
    if (candidates == 1 || (candidates > 1 && !is_tied)) return HX_OK;

    const char *path = cli->settings.input;
    hx_status status = path && best == DOES_NOT_FIT ? HX_BAD_INPUT : HX_BAD_ARGUMENT;
    if (!path)
        hx_error_set(error, status, "the program has several methods; choose one with --method:");
    else if (best == DOES_NOT_FIT)
        hx_error_set(error, status, "%s fits none of the program's methods (name one with --method to see why):", path);
    else
        hx_error_set(error, status, "%s fits several of the program's methods; choose one with --method:", path);
    for (size_t m = 0; m < count; m++) {
        hx_error_append(error, "\n  %s(", methods[m].name);
        hx_list_inputs(methods[m].inputs, methods[m].input_count, error);
        hx_error_append(error, ")");
    }
    return status;
}

hx_status cli_select(cli_context *cli, const hx_module *module, cli_selection *out, hx_error *error) {
    size_t count = module->methods.count;
    *out = (cli_selection){0};
    if (count == 0) return hx_fail(error, HX_BAD_FILE, "the program has no methods");
    hx_method_info *methods = HX_NEW(&cli->arena, hx_method_info, count);
    if (!methods) return hx_fail_memory(error);
    for (size_t m = 0; m < count; m++)
        HX_TRY(hx_describe_method(&cli->arena, &module->methods.items[m], &methods[m], error));

    if (cli->settings.method)
        HX_TRY(hx_module_find_method(module, cli->settings.method, &out->index, error));
    else if (hx_module_note(module, HX_LOSS_NOTE) && count == 2)
        out->index = 1; /* `forward`, since method 0 is `train` */
    else if (count > 1)
        HX_TRY(choose_by_shape(cli, module, methods, &out->index, error));
    out->method = &methods[out->index];
    if (!cli->settings.input) return HX_OK;
    HX_TRY(open_data(cli, &cli->host, module, out, error));
    if (!short_length(out)) return HX_OK;
    HX_TRY(shorten(&cli->arena, out, short_length(out), error));
    hx_dataset_close(out->data);
    return open_dataset(cli, NULL, module, out, error);
}
