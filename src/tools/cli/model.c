#include "tools/cli/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/batching.h"
#include "runtime/program.h"

hx_status cli_model_allocate(hx_arena *arena, cli_model *model, hx_error *error) {
    const hx_method_info *method = model->selected.method;
    model->input_buffers = HX_NEW(arena, void *, method->input_count);
    model->inputs = HX_NEW(arena, hx_input, method->input_count);
    model->outputs = HX_NEW(arena, hx_output, method->output_count);
    if (!model->input_buffers || !model->inputs || !model->outputs) return hx_fail_memory(error);
    for (size_t i = 0; i < method->input_count; i++) {
        size_t bytes = method->inputs[i]->bytes;
        HX_TRY(hx_program_allocate_buffer(model->program, bytes, &model->input_buffers[i], error));
        model->inputs[i] = (hx_input){memset(model->input_buffers[i], 0, bytes), bytes};
    }
    for (size_t i = 0; i < method->output_count; i++) {
        model->outputs[i].bytes = method->outputs[i]->bytes;
        HX_TRY(hx_program_allocate_buffer(model->program, model->outputs[i].bytes, &model->outputs[i].data, error));
    }
    return HX_OK;
}

void cli_model_release_buffers(cli_model *model) {
    for (size_t i = 0; model->input_buffers && i < model->selected.method->input_count; i++)
        hx_program_release_buffer(model->program, model->input_buffers[i]);
    for (size_t i = 0; model->outputs && i < model->selected.method->output_count; i++)
        hx_program_release_buffer(model->program, model->outputs[i].data);
}

static hx_status read_variable(hx_arena *arena, cli_model *model, const hx_stored_tensor *tensor, hx_error *error) {
    size_t index;
    hx_error unknown;
    if (hx_program_find_variable(model->program, tensor->name, &index, &unknown) != HX_OK)
        return hx_fail(error, HX_BAD_INPUT, "%s. Any other weight is replaced by `compile --weights`", unknown.message);
    const hx_tensor_info *variable = hx_program_variable(model->program, index);
    hx_type type = hx_info_type(variable);
    HX_TRY(hx_stored_check_like(tensor, &type, error));
    /* No call changes a parameter, so it is set once. State is kept aside, for each reset. */
    void *value = model->session->variables[index];
    if (!(variable->flags & HX_TENSOR_TRAINABLE))
        value = model->initial_state[index] = HX_NEW(arena, char, variable->bytes);
    if (!value) return hx_fail_memory(error);
    return hx_stored_read(tensor, 0, (size_t)hx_shape_count(&type.shape), type.dtype, value, error);
}

hx_status cli_open_variables(cli_context *cli, const char *path, hx_tensor_file *out_file, hx_error *error) {
    if (cli->settings.skip_data_check)
        return hx_tensor_file_open_unchecked(&cli->host, cli->program->formats, path, out_file, error);
    return hx_tensor_file_open(&cli->host, cli->program->formats, path, out_file, error);
}

static hx_status read_variables(cli_context *cli, cli_model *model, const char *path, hx_error *error) {
    if (!path) return HX_OK;

    hx_tensor_file file;
    HX_TRY(cli_open_variables(cli, path, &file, error));
    const char *classes = file.metadata.classes;
    if (classes) model->trained_classes = hx_arena_printf(&cli->arena, "%s", classes);
    hx_status status = classes && !model->trained_classes ? hx_fail_memory(error) : HX_OK;
    for (size_t i = 0; status == HX_OK && i < file.tensors.count; i++)
        status = read_variable(&cli->arena, model, &file.tensors.items[i], error);
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    hx_tensor_file_close(&file);
    return status;
}

hx_status cli_model_load(cli_context *cli, cli_model *model, hx_error *error) {
    const hx_settings *settings = &cli->settings;
    hx_load_options load = {.size = sizeof load,
                            .host = &cli->host,
                            .qnn_dir = settings->qnn_dir,
                            .custom_ops = &settings->custom_ops,
                            .skip_data_check = settings->skip_data_check,
                            .skip_input_check = settings->skip_input_check,
                            .soc = settings->soc};
    hx_session_options session = {sizeof session, settings->threads};
    *model = (cli_model){0};

    HX_TRY(hx_progress(&cli->host, "Loading", 0, 0, error));
    double start_ms = hx_now_ms();
    HX_TRY(hx_program_load_file(settings->operands.items[0], &load, &model->program, error));
    HX_TRY(hx_session_create(model->program, &session, &model->session, error));
    hx_session_set_seed(model->session, (uint64_t)settings->seed);
    model->load_ms = hx_now_ms() - start_ms;
    HX_TRY(hx_program_set_power(model->program, settings->power, error));

    model->initial_state = HX_NEW(&cli->arena, void *, hx_program_variable_count(model->program));
    if (!model->initial_state) return hx_fail_memory(error);
    HX_TRY(read_variables(cli, model, settings->weights, error));
    HX_TRY(read_variables(cli, model, settings->state_in, error));
    return cli_model_reset_state(model, error);
}

hx_status cli_model_open(cli_context *cli, cli_model *model, hx_error *error) {
    HX_TRY(cli_model_load(cli, model, error));
    HX_TRY(cli_select(cli, &model->program->module, &model->selected, error));
    return cli_model_allocate(&cli->arena, model, error);
}

void cli_model_close(cli_model *model) {
    hx_dataset_close(model->selected.data);
    cli_model_release_buffers(model);
    hx_session_destroy(model->session);
    hx_program_destroy(model->program);
}

hx_status cli_model_class_names(cli_context *cli, const cli_model *model, hx_strings *out, hx_error *error) {
    hx_class_sources sources = {cli->settings.classes, model->trained_classes, &model->program->module};
    return hx_find_class_names(&cli->arena, sources, out, error);
}

hx_status cli_model_reset_state(cli_model *model, hx_error *error) {
    hx_random_state random = model->session->random; /* kept, or every file would get the same noise */
    hx_session_reset_state(model->session);
    model->session->random = random;
    const hx_tensor_info *variable;
    for (size_t i = 0; (variable = hx_program_variable(model->program, i)); i++)
        if (model->initial_state[i])
            HX_TRY(hx_session_set_variable(model->session, variable->name, model->initial_state[i], variable->bytes,
                                           error));
    return HX_OK;
}

hx_status cli_model_call(cli_model *model, hx_error *error) {
    const cli_selection *selected = &model->selected;
    if (selected->padding)
        return hx_session_run_padded(model->session, selected->index, selected->padding->length, model->inputs,
                                     selected->method->input_count, model->outputs, selected->method->output_count,
                                     error);
    return hx_session_run(model->session, model->selected.index, model->inputs, model->selected.method->input_count,
                          model->outputs, model->selected.method->output_count, error);
}

const char *cli_engine_phrase(hx_engine engine) {
    return engine == HX_ENGINE_CPU ? "the CPU" : engine == HX_ENGINE_EMULATOR ? "the HTP emulator" : "the NPU";
}

/* Reads /proc, because the peak that getrusage reports is inherited from the parent process. */
double cli_peak_rss_mb(void) {
    static const char key[] = "VmHWM:";
    double kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) return 0;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, key, strlen(key)) == 0) kilobytes = strtod(line + strlen(key), NULL);
    fclose(status);
    return kilobytes / 1024;
}
