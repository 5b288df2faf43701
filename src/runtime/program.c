#include "runtime/program.h"

#include <string.h>

#include "hxp/data_check.h"
#include "hxp/padding_note.h"
#include "hxp/program_file.h"
#include "hxp/training.h"
#include "ir/rewrite.h"
#include "qnn/chip.h"
#include "qnn/search.h"

hx_status hx_describe_method(hx_arena *arena, const hx_method *method, hx_method_info *out, hx_error *error) {
    const hx_graph *graph = method->graph;
    size_t count = graph->input_count + graph->output_count;
    hx_tensor_info *tensors = HX_NEW(arena, hx_tensor_info, count);
    const hx_tensor_info **listed = HX_NEW(arena, const hx_tensor_info *, count);
    if (!tensors || !listed) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) listed[i] = &tensors[i];
    for (size_t i = 0; i < graph->input_count; i++) {
        tensors[i] = hx_type_info(&graph->inputs[i]->type, graph->inputs[i]->name);
        if (graph->inputs[i]->use_count == 0) tensors[i].flags = HX_TENSOR_UNUSED;
    }
    for (size_t i = 0; i < graph->output_count; i++) {
        hx_tensor_info *tensor = &tensors[graph->input_count + i];
        *tensor = hx_type_info(&graph->outputs[i]->type, method->outputs[i].name);
        tensor->alias = method->outputs[i].alias;
        tensor->flags = method->outputs[i].flags;
        tensor->bounded_axis = method->outputs[i].bounded_axis;
    }
    *out = (hx_method_info){
        method->name,       graph->input_count, hx_method_result_count(method), listed, listed + graph->input_count,
        method->input_tree, method->output_tree};
    return HX_OK;
}

/* Methods share variables by name. `first_seen` maps each name to its index among the program's variables. */
static hx_status bind_variables(hx_program *program, hx_loaded_method *method, hx_table *first_seen, hx_error *error) {
    const hx_graph *graph = method->graph;
    method->variables = HX_NEW(&program->arena, size_t, graph->variable_count);
    if (!method->variables) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_value *value = graph->variables[i].value;
        method->variables[i] = HX_RANDOM_SLOT;
        if (hx_is_random_state(value) && !graph->variables[i].update) continue;
        const size_t *place = hx_table_get_text(first_seen, value->name);
        method->variables[i] = place ? *place : program->variables.count;
        if (place) {
            if (hx_type_equal(&program->variables.items[*place].value->type, &value->type)) continue;
            return hx_fail(error, HX_BAD_FILE, "the methods disagree on the type of %s", value->name);
        }
        hx_program_variable_slot slot = {hx_type_info(&value->type, value->name), value};
        if (value->role == HX_PARAMETER) slot.info.flags = HX_TENSOR_TRAINABLE;
        if (!HX_PUSH(&program->arena, &program->variables, slot) ||
            !hx_table_put_text(first_seen, value->name, &method->variables[i]))
            return hx_fail_memory(error);
    }
    return HX_OK;
}

/* Deals with an NPU that cannot be used: the program fails to load, or runs on its CPU twin. */
static hx_status fall_back(hx_program *program, bool has_twin, const hx_error *cause, hx_error *error) {
    if (!has_twin || cause->code == HX_NO_MEMORY || cause->code == HX_CANCELLED)
        return hx_fail(error, cause->code, "%s", cause->message);
    program->fallback_reason = hx_arena_text(&program->arena, cause->message, strlen(cause->message));
    if (!program->fallback_reason) return hx_fail_memory(error);
    hx_log(&program->host, HX_LOG_WARNING, "running on the CPU twin, not the NPU: %s", cause->message);
    return HX_OK;
}

static hx_status choose_part(hx_program *program, hx_blob *file, const hx_load_options *options,
                             const hx_part **out_part, hx_error *error) {
    hx_parts parts;
    HX_TRY(hx_list_parts(&program->arena, file, &parts, error));
    *out_part = parts.items;
    hx_error cause;
    hx_soc chip;
    if (options->soc) {
        if (hx_choose_named_part(&parts, options->soc, out_part, &cause) == HX_OK) return HX_OK;
        if (cause.code == HX_BAD_ARGUMENT) return hx_fail(error, cause.code, "%s", cause.message);
    } else if (parts.count == 1 || program->npu_engine != HX_ENGINE_DEVICE ||
               (hx_npu_read_chip(options->qnn_dir, &chip, &cause) == HX_OK &&
                hx_choose_part(&parts, &chip, out_part, &cause) == HX_OK)) {
        return HX_OK;
    }
    *out_part = parts.items;
    return fall_back(program, parts.items[0].header.flags & HX_FILE_CPU_TWIN, &cause, error);
}

static hx_status connect_npu(hx_program *program, const char *qnn_dir, hx_error *error) {
    if (program->module.contexts.count == 0 || program->fallback_reason) return HX_OK;
    hx_error cause;
    hx_status status = hx_npu_load_on(program->npu_engine, &program->module, qnn_dir, &program->npu, &cause);
    return status == HX_OK ? HX_OK : fall_back(program, program->module.cpu_twin, &cause, error);
}

/* `check` is NULL if the data is not to be checked. */
static hx_status prepare(hx_program *program, const char *qnn_dir, hx_data_check *check, hx_error *error) {
    size_t count = program->module.methods.count;
    program->methods = HX_NEW(&program->arena, hx_loaded_method, count);
    const hx_cpu_plan **plans = HX_NEW(&program->arena, const hx_cpu_plan *, count);
    if (!program->methods || !plans) return hx_fail_memory(error);
    HX_TRY(connect_npu(program, qnn_dir, error));

    bool is_trainable = hx_module_note(&program->module, HX_LOSS_NOTE);
    hx_table first_seen = {.arena = &program->arena};
    for (size_t i = 0; i < count; i++) {
        const hx_method *stored = &program->module.methods.items[i];
        hx_loaded_method *method = &program->methods[i];
        HX_TRY(hx_describe_method(&program->arena, stored, &method->info, error));
        HX_TRY(hx_method_padding(&program->arena, &program->module, i, &method->padding, error));
        if (program->fallback_reason) HX_TRY(hx_inline_bodies(stored->graph, &method->twin, error));
        method->graph = method->twin ? method->twin : stored->graph;
        HX_TRY(hx_check_kernels(method->graph, error));
        HX_TRY(bind_variables(program, method, &first_seen, error));
        hx_cpu_options options = {.siblings = plans,
                                  .sibling_count = i,
                                  .maps_weights = is_trainable,
                                  .uses_bfloat16 = true,
                                  .before_reading = check ? hx_check_constant : NULL,
                                  .user = check};
        HX_TRY(hx_cpu_plan_create(method->graph, &options, &method->plan, error));
        plans[i] = method->plan;
    }
    return HX_OK;
}

/* Where the file is. Exactly one of `path`, `memory` and `descriptor` is used. */
typedef struct file_location {
    const char *path;
    const void *memory;
    int descriptor;
    uint64_t offset, bytes;
} file_location;

static hx_status open_file(const hx_host *host, const file_location *from, hx_blob **out_file, hx_error *error) {
    if (from->path) return hx_blob_map_file(host, from->path, out_file, error);
    if (from->memory)
        *out_file = hx_blob_borrow(host, from->memory, from->bytes);
    else
        HX_TRY(hx_blob_map_range(host, from->descriptor, from->offset, from->bytes, out_file, error));
    hx_blob *file = *out_file;
    if (file && (uintptr_t)file->data % sizeof(int64_t)) {
        *out_file = hx_blob_create(host, file->size);
        if (*out_file) memcpy((*out_file)->data, file->data, file->size);
        hx_blob_release(file);
    }
    return *out_file ? HX_OK : hx_fail_memory(error);
}

static hx_status read_program(hx_program *program, hx_blob *file, const hx_load_options *options, hx_error *error) {
    hx_data_check check;
    const hx_part *part;
    HX_TRY(choose_part(program, file, options, &part, error));
    HX_TRY(hx_module_read_part(part, NULL, false, &program->module, error));
    if (!options->skip_data_check) HX_TRY(hx_data_check_start(&check, &program->module, file, error));
    HX_TRY(hx_plugins_open(&program->plugins, &program->host, options->custom_ops, error));
    HX_TRY(hx_plugins_attach(&program->plugins, &program->module, error));
    HX_TRY(prepare(program, options->qnn_dir, options->skip_data_check ? NULL : &check, error));
    for (size_t i = 0; !options->skip_input_check && i < program->module.methods.count; i++)
        program->methods[i].guards = program->module.methods.items[i].guards;
    return options->skip_data_check ? HX_OK : hx_data_check_finish(&check, error);
}

static hx_status load(hx_engine npu_engine, const file_location *from, const hx_load_options *given,
                      hx_program **out_program, hx_error *error) {
    hx_load_options options;
    if (!out_program) return hx_fail(error, HX_BAD_ARGUMENT, "out_program is NULL");
    *out_program = NULL;
    HX_TRY(hx_options_copy(&options, sizeof options, given, error));
    hx_host host;
    HX_TRY(hx_host_copy(&host, options.host, error));
    hx_program *program = hx_alloc_zeroed(&host, 1, sizeof *program);
    if (!program) return hx_fail_memory(error);
    program->host = host;
    program->npu_engine = npu_engine;
    program->arena.host = program->module.ir.arena.host = &program->host;
    hx_blob *file;
    hx_status status = open_file(&program->host, from, &file, error);
    if (status == HX_OK) {
        status = read_program(program, file, &options, error);
        hx_blob_release(file);
        if (status != HX_OK && from->path) hx_error_prefix(error, "%s", from->path);
    }
    if (status == HX_OK)
        *out_program = program;
    else
        hx_program_destroy(program);
    return status;
}

hx_status hx_program_load_file(const char *path, const hx_load_options *options, hx_program **out_program,
                               hx_error *error) {
    return hx_program_load_on(HX_QNN_ENGINE, path, options, out_program, error);
}

hx_status hx_program_load_on(hx_engine npu_engine, const char *path, const hx_load_options *options,
                             hx_program **out_program, hx_error *error) {
    if (!path) return hx_fail(error, HX_BAD_ARGUMENT, "the program's path is NULL");
    return load(npu_engine, &(file_location){.path = path}, options, out_program, error);
}

hx_status hx_program_load_memory(const void *data, size_t bytes, const hx_load_options *options,
                                 hx_program **out_program, hx_error *error) {
    if (!data) return hx_fail(error, HX_BAD_ARGUMENT, "the program's data is NULL");
    return load(HX_QNN_ENGINE, &(file_location){.memory = data, .bytes = bytes}, options, out_program, error);
}

hx_status hx_program_load_descriptor(int descriptor, uint64_t offset, uint64_t bytes, const hx_load_options *options,
                                     hx_program **out_program, hx_error *error) {
    return load(HX_QNN_ENGINE, &(file_location){.descriptor = descriptor, .offset = offset, .bytes = bytes}, options,
                out_program, error);
}

void hx_program_destroy(hx_program *program) {
    if (!program) return;
    /* Destroys the last plan first, since a plan may use the packed weights of earlier plans. */
    for (size_t i = program->methods ? program->module.methods.count : 0; i-- > 0;) {
        if (program->methods[i].plan) hx_cpu_plan_destroy(program->methods[i].plan);
        hx_graph_destroy(program->methods[i].twin);
    }
    if (program->npu) hx_npu_unload(program->npu);
    hx_module_free(&program->module);
    hx_plugins_close(&program->plugins);
    hx_arena_free(&program->arena);
    hx_host host = program->host;
    hx_free(&host, program);
}

const char *hx_engine_name(hx_engine engine) {
    return engine == HX_ENGINE_CPU ? "cpu" : engine == HX_ENGINE_EMULATOR ? "emulator" : "device";
}

hx_engine hx_program_engine(const hx_program *program) {
    return program->npu ? hx_npu_engine(program->npu) : HX_ENGINE_CPU;
}

hx_status hx_program_set_power(hx_program *program, hx_power_mode mode, hx_error *error) {
    if ((unsigned)mode > HX_POWER_SAVER) return hx_fail(error, HX_BAD_ARGUMENT, "there is no power mode %d", (int)mode);
    return program->npu ? hx_npu_set_power(program->npu, mode, error) : HX_OK;
}

hx_status hx_program_allocate_buffer(hx_program *program, size_t bytes, void **out_buffer, hx_error *error) {
    *out_buffer = program->npu ? hx_npu_allocate_buffer(program->npu, bytes) : hx_alloc(&program->host, bytes, 1);
    return *out_buffer ? HX_OK : hx_fail_memory(error);
}

void hx_program_release_buffer(hx_program *program, void *buffer) {
    if (program->npu)
        hx_npu_release_buffer(program->npu, buffer);
    else
        hx_free(&program->host, buffer);
}

const char *hx_program_fallback_reason(const hx_program *program) { return program->fallback_reason; }
size_t hx_program_method_count(const hx_program *program) { return program->module.methods.count; }
size_t hx_program_variable_count(const hx_program *program) { return program->variables.count; }

const hx_method_info *hx_program_method(const hx_program *program, size_t method) {
    return method < hx_program_method_count(program) ? &program->methods[method].info : NULL;
}

const hx_tensor_info *hx_program_variable(const hx_program *program, size_t variable) {
    return variable < program->variables.count ? &program->variables.items[variable].info : NULL;
}

const void *hx_program_attachment(const hx_program *program, const char *name, size_t *out_bytes) {
    const hx_attachment *attachment = name ? hx_module_attachment(&program->module, name) : NULL;
    if (out_bytes) *out_bytes = attachment ? attachment->size : 0;
    return attachment ? attachment->data : NULL;
}

hx_status hx_module_find_method(const hx_module *module, const char *name, size_t *out_method, hx_error *error) {
    size_t count = module->methods.count;
    for (*out_method = 0; name && *out_method < count; ++*out_method)
        if (strcmp(module->methods.items[*out_method].name, name) == 0) return HX_OK;
    hx_error_set(error, HX_BAD_ARGUMENT, "the program has no method called %s; it has", name ? name : "NULL");
    for (size_t i = 0; i < count; i++) hx_error_append(error, "%s %s", i ? "," : "", module->methods.items[i].name);
    return HX_BAD_ARGUMENT;
}

hx_status hx_program_find_method(const hx_program *program, const char *name, size_t *out_method, hx_error *error) {
    return hx_module_find_method(&program->module, name, out_method, error);
}

hx_status hx_program_find_variable(const hx_program *program, const char *name, size_t *out_variable, hx_error *error) {
    size_t count = program->variables.count;
    for (*out_variable = 0; name && *out_variable < count; ++*out_variable)
        if (strcmp(program->variables.items[*out_variable].info.name, name) == 0) return HX_OK;
    hx_error_set(error, HX_BAD_ARGUMENT, "the program has no state or trainable parameter called %s; it has%s",
                 name ? name : "NULL", count ? "" : " none");
    for (size_t i = 0; i < count; i++)
        hx_error_append(error, "%s %s", i ? "," : "", program->variables.items[i].info.name);
    return HX_BAD_ARGUMENT;
}
