#include "cli/model.h"

#include <string.h>

#include "tensorio/batching.h"

static hx_status open_data(cli_context *cli, const hx_host *host, const hx_method_info *method, hx_dataset **out_data,
                           hx_error *error) {
    hx_dataset_options options = {host, cli->program->formats, method->inputs, method->input_count,
                                  &cli->settings.images};
    return hx_dataset_open(cli->settings.input, &options, out_data, error);
}

typedef enum fit { DOES_NOT_FIT, FITS_IN_BATCHES, FITS_EXACTLY } fit;

static hx_status try_method(cli_context *cli, const hx_method_info *method, fit *out_fit, hx_error *error) {
    if (!cli->settings.input) {
        *out_fit = method->input_count ? DOES_NOT_FIT : FITS_EXACTLY;
        return HX_OK;
    }
    hx_dataset *data;
    hx_status status = open_data(cli, NULL, method, &data, error);
    *out_fit = status != HX_OK ? DOES_NOT_FIT : hx_dataset_describe(data).exact ? FITS_EXACTLY : FITS_IN_BATCHES;
    hx_dataset_close(data);
    return status == HX_BAD_INPUT ? HX_OK : status;
}

static void list_methods(const hx_program *program, hx_error *error) {
    const hx_method_info *method;
    for (size_t m = 0; (method = hx_program_method(program, m)); m++) {
        hx_error_append(error, "\n  %s(", method->name);
        hx_list_inputs(method->inputs, method->input_count, error);
        hx_error_append(error, ")");
    }
}

static hx_status choose_by_shape(cli_context *cli, cli_model *model, hx_error *error) {
    fit best = DOES_NOT_FIT;
    bool is_tied = false;
    for (size_t m = 0; m < hx_program_method_count(model->program); m++) {
        fit found;
        HX_TRY(try_method(cli, hx_program_method(model->program, m), &found, error));
        if (found >= best) is_tied = found == best;
        if (found > best) model->method_index = m;
        best = HX_MAX(best, found);
    }
    if (!is_tied) return HX_OK;

    const char *path = cli->settings.input;
    hx_status status = path && best == DOES_NOT_FIT ? HX_BAD_INPUT : HX_BAD_ARGUMENT;
    if (!path)
        hx_error_set(error, status, "the program has several methods; choose one with --method:");
    else if (best == DOES_NOT_FIT)
        hx_error_set(error, status, "%s fits none of the program's methods (name one with --method to see why):", path);
    else
        hx_error_set(error, status, "%s fits several of the program's methods; choose one with --method:", path);
    list_methods(model->program, error);
    return status;
}

static hx_status choose_method(cli_context *cli, cli_model *model, hx_error *error) {
    if (cli->settings.method)
        HX_TRY(hx_program_find_method(model->program, cli->settings.method, &model->method_index, error));
    else if (hx_program_method_count(model->program) > 1)
        HX_TRY(choose_by_shape(cli, model, error));
    model->method = hx_program_method(model->program, model->method_index);
    if (!model->method) return hx_fail(error, HX_BAD_FILE, "the program has no methods");
    return cli->settings.input ? open_data(cli, &cli->host, model->method, &model->data, error) : HX_OK;
}

/* On a cache line, as PyTorch's tensors are, so that times compare. */
static void *aligned_buffer(hx_arena *arena, size_t bytes) {
    char *memory = HX_NEW(arena, char, bytes + HX_ALIGNMENT);
    return memory ? memory + -(uintptr_t)memory % HX_ALIGNMENT : NULL;
}

static hx_status allocate_buffers(hx_arena *arena, cli_model *model, hx_error *error) {
    const hx_method_info *method = model->method;
    model->input_buffers = HX_NEW(arena, void *, method->input_count);
    model->inputs = HX_NEW(arena, hx_input, method->input_count);
    model->outputs = HX_NEW(arena, hx_output, method->output_count);
    if (!model->input_buffers || !model->inputs || !model->outputs) return hx_fail_memory(error);
    for (size_t i = 0; i < method->input_count; i++) {
        size_t bytes = method->inputs[i]->bytes;
        if (!(model->input_buffers[i] = aligned_buffer(arena, bytes))) return hx_fail_memory(error);
        model->inputs[i] = (hx_input){model->input_buffers[i], bytes};
    }
    for (size_t i = 0; i < method->output_count; i++) {
        size_t bytes = method->outputs[i]->bytes;
        model->outputs[i] = (hx_output){aligned_buffer(arena, bytes), bytes};
        if (!model->outputs[i].data) return hx_fail_memory(error);
    }
    return HX_OK;
}

static hx_status read_variable(hx_arena *arena, cli_model *model, const hx_stored_tensor *tensor, hx_error *error) {
    const hx_tensor_info *variable;
    size_t index = 0;
    while ((variable = hx_program_variable(model->program, index)) && strcmp(variable->name, tensor->name) != 0)
        index++;
    if (!variable)
        return hx_fail(error, HX_BAD_INPUT, "the program has no state named '%s'; --state-out writes what it has",
                       tensor->name);
    hx_type type = hx_info_type(variable);
    if (tensor->unreadable || !hx_shape_equal(&tensor->type.shape, &type.shape))
        return hx_fail(error, HX_BAD_INPUT, "'%s' is %s, but the program's is %s", tensor->name,
                       tensor->unreadable ? tensor->unreadable : hx_type_text(&tensor->type).text,
                       hx_type_text(&type).text);
    void *value = model->initial_state[index] = aligned_buffer(arena, variable->bytes);
    if (!value) return hx_fail_memory(error);
    return hx_stored_read(tensor, 0, (size_t)hx_shape_count(&type.shape), type.dtype, value, error);
}

static hx_status read_initial_state(cli_context *cli, cli_model *model, hx_error *error) {
    const char *path = cli->settings.state_in;
    model->initial_state = HX_NEW(&cli->arena, void *, hx_program_variable_count(model->program));
    if (!model->initial_state) return hx_fail_memory(error);
    if (!path) return HX_OK;

    hx_tensor_file file;
    HX_TRY(hx_tensor_file_open(&cli->host, cli->program->formats, path, &file, error));
    hx_status status = HX_OK;
    for (size_t i = 0; status == HX_OK && i < file.tensors.count; i++)
        status = read_variable(&cli->arena, model, &file.tensors.items[i], error);
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    hx_tensor_file_close(&file);
    return status;
}

hx_status cli_model_open(cli_context *cli, cli_model *model, hx_error *error) {
    const cli_settings *settings = &cli->settings;
    hx_load_options load = {sizeof load, &cli->host, settings->qnn_dir, settings->check_data};
    hx_session_options session = {sizeof session, settings->threads};
    *model = (cli_model){0};

    HX_TRY(hx_progress(&cli->host, "Loading", 0, 0, error));
    double start_ms = hx_now_ms();
    HX_TRY(hx_program_load_file(settings->operands.items[0], &load, &model->program, error));
    HX_TRY(hx_session_create(model->program, &session, &model->session, error));
    model->load_ms = hx_now_ms() - start_ms;

    HX_TRY(choose_method(cli, model, error));
    HX_TRY(allocate_buffers(&cli->arena, model, error));
    return read_initial_state(cli, model, error);
}

void cli_model_close(cli_model *model) {
    hx_dataset_close(model->data);
    hx_session_destroy(model->session);
    hx_program_destroy(model->program);
}

hx_status cli_model_reset_state(cli_model *model, hx_error *error) {
    hx_session_reset_state(model->session);
    const hx_tensor_info *variable;
    for (size_t i = 0; (variable = hx_program_variable(model->program, i)); i++)
        if (model->initial_state[i])
            HX_TRY(hx_session_set_variable(model->session, variable->name, model->initial_state[i], variable->bytes,
                                           error));
    return HX_OK;
}

hx_status cli_model_call(cli_model *model, hx_error *error) {
    return hx_session_run(model->session, model->method_index, model->inputs, model->method->input_count,
                          model->outputs, model->method->output_count, error);
}

const char *cli_engine_phrase(hx_engine engine) {
    return engine == HX_ENGINE_CPU ? "the CPU" : engine == HX_ENGINE_EMULATOR ? "the HTP emulator" : "the NPU";
}
