#include <string.h>

#include "base/pages.h"
#include "ir/cache.h"
#include "runtime/guard.h"
#include "runtime/program.h"

static size_t spare_bytes(const hx_tensor_info *output) { return hx_round_up(output->bytes, HX_ALIGNMENT); }

static void reset_variable(hx_session *session, size_t index) {
    const hx_program *program = session->program;
    const hx_value *variable = program->variables.items[index].value;
    size_t bytes = hx_bytes(variable);
    bool is_from_malloc = !program->npu && !program->host.allocate;
    if (variable->starts_as_zeros && is_from_malloc)
        hx_zero_pages(session->variables[index], bytes);
    else if (variable->starts_as_zeros)
        memset(session->variables[index], 0, bytes);
    else if (bytes)
        memcpy(session->variables[index], variable->data, bytes);
}

static hx_status allocate_buffers(hx_session *session, hx_error *error) {
    const hx_program *program = session->program;
    size_t arena_bytes = 0, most_spare = 0, widest = 0;
    for (size_t m = 0; m < hx_program_method_count(program); m++) {
        const hx_loaded_method *method = &program->methods[m];
        size_t spare = 0;
        for (size_t i = 0; i < method->info.output_count; i++)
            if (__builtin_add_overflow(spare, spare_bytes(method->info.outputs[i]), &spare))
                return hx_fail_memory(error);
        most_spare = HX_MAX(most_spare, spare);
        arena_bytes = HX_MAX(arena_bytes, hx_cpu_arena_bytes(method->plan, hx_cpu_pool_threads(session->pool)));
        widest = HX_MAX(widest, method->info.input_count + method->graph->output_count + method->graph->variable_count);
    }
    /* The NPU uses these buffers in place: they hold what passes between it and the CPU's steps. */
    void *spare_buffer;
    HX_TRY(hx_program_allocate_buffer(session->program, arena_bytes, &session->arena, error));
    HX_TRY(hx_program_allocate_buffer(session->program, most_spare, &spare_buffer, error));
    session->spare = spare_buffer;
    session->bound_inputs = HX_NEW(&session->buffers, const void *, widest);
    session->bound_outputs = HX_NEW(&session->buffers, void *, widest);
    session->bound_variables = HX_NEW(&session->buffers, void *, widest);
    session->lengths = HX_NEW(&session->buffers, int64_t, widest);
    session->variables = HX_NEW(&session->buffers, void *, program->variables.count);
    session->is_in_range = HX_NEW(&session->buffers, bool, hx_program_method_count(program) * program->variables.count);
    if (!session->is_in_range || !session->bound_inputs || !session->bound_outputs || !session->bound_variables ||
        !session->lengths || !session->variables)
        return hx_fail_memory(error);
    for (size_t i = 0; i < program->variables.count; i++) {
        const hx_value *variable = program->variables.items[i].value;
        /* The NPU reads these buffers in place, so no run has to copy a KV cache to it. */
        HX_TRY(hx_program_allocate_buffer(session->program, hx_bytes(variable), &session->variables[i], error));
        reset_variable(session, i);
        hx_blob_page_out(variable->blob, variable->data, hx_bytes(variable));
    }
    return HX_OK;
}

static hx_status allocate_padding(hx_session *session, hx_error *error) {
    size_t most_bytes = 0, widest = 0;
    for (size_t m = 0; m < hx_program_method_count(session->program); m++) {
        const hx_loaded_method *method = &session->program->methods[m];
        if (!method->padding) continue;
        size_t bytes = 0;
        for (size_t i = 0; i < method->info.input_count; i++)
            if (method->padding->input_axes[i] &&
                __builtin_add_overflow(bytes, spare_bytes(method->info.inputs[i]), &bytes))
                return hx_fail_memory(error);
        most_bytes = HX_MAX(most_bytes, bytes);
        widest = HX_MAX(widest, method->info.input_count + method->info.output_count);
    }
    session->padded = HX_NEW(&session->buffers, char, most_bytes);
    session->padded_inputs = HX_NEW(&session->buffers, hx_input, widest);
    session->discarded = HX_NEW(&session->buffers, hx_output, widest);
    return session->padded && session->padded_inputs && session->discarded ? HX_OK : hx_fail_memory(error);
}

hx_status hx_session_create(hx_program *program, const hx_session_options *given, hx_session **out_session,
                            hx_error *error) {
    if (!program || !out_session) return hx_fail(error, HX_BAD_ARGUMENT, "the program or out_session is NULL");
    *out_session = NULL;
    hx_session_options options;
    HX_TRY(hx_options_copy(&options, sizeof options, given, error));
    if (options.threads < 0) return hx_fail(error, HX_BAD_ARGUMENT, "threads is %d: give 0 or more", options.threads);
    hx_session *session = hx_alloc(&program->host, 1, sizeof *session);
    if (!session) return hx_fail_memory(error);
    *session = (hx_session){.program = program, .buffers.host = &program->host};
    hx_status status = hx_cpu_pool_create(&program->host, options.threads, &session->pool, error);
    if (status == HX_OK) status = allocate_buffers(session, error);
    if (status == HX_OK) status = allocate_padding(session, error);
    if (status == HX_OK)
        *out_session = session;
    else
        hx_session_destroy(session);
    return status;
}

void hx_session_destroy(hx_session *session) {
    if (!session) return;
    const hx_host *host = &session->program->host;
    if (session->pool) hx_cpu_pool_destroy(session->pool);
    for (size_t i = 0; session->variables && i < session->program->variables.count; i++)
        hx_program_release_buffer(session->program, session->variables[i]);
    hx_program_release_buffer(session->program, session->arena);
    hx_program_release_buffer(session->program, session->spare);
    hx_arena_free(&session->buffers);
    hx_free(host, session);
}

hx_status hx_check_buffer(const hx_tensor_info *tensor, const void *data, size_t bytes, hx_error *error) {
    if (bytes != tensor->bytes) {
        hx_type type = {tensor->dtype, {tensor->rank}};
        memcpy(type.shape.dims, tensor->dims, sizeof tensor->dims);
        return hx_fail(error, HX_BAD_INPUT, "%s is %s, which takes %zu bytes, but its buffer has %zu", tensor->name,
                       hx_type_text(&type).text, tensor->bytes, bytes);
    }
    if (bytes && (!data || (uintptr_t)data % hx_dtype_size(tensor->dtype)))
        return hx_fail(error, HX_BAD_ARGUMENT, "the buffer of %s is NULL, or not aligned to its elements",
                       tensor->name);
    return HX_OK;
}

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return a && b && a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes &&
           (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* Checks an output buffer, and sets *out_direct if the result can be written straight into it. */
static hx_status check_output(const hx_method_info *info, const hx_input *inputs, const hx_output *outputs,
                              size_t index, bool *out_direct, hx_error *error) {
    const hx_tensor_info *tensor = info->outputs[index], *clash = NULL;
    const hx_output *output = &outputs[index];
    *out_direct = output->data != NULL;
    if (!output->data) return HX_OK;
    HX_TRY(hx_check_buffer(tensor, output->data, output->bytes, error));
    for (size_t i = 0; i < info->input_count; i++) {
        if (!overlap(output->data, output->bytes, inputs[i].data, inputs[i].bytes)) continue;
        if (tensor->flags & HX_TENSOR_UPDATED_INPUT)
            *out_direct = false;
        else
            clash = info->inputs[i];
    }
    for (size_t i = 0; i < index; i++)
        if (overlap(output->data, output->bytes, outputs[i].data, outputs[i].bytes)) clash = info->outputs[i];
    if (!clash) return HX_OK;
    return hx_fail(error, HX_BAD_ARGUMENT, "the buffers of %s and %s overlap: give each its own", tensor->name,
                   clash->name);
}

static hx_status bind_buffers(hx_session *session, const hx_loaded_method *method, const hx_input *inputs,
                              const hx_output *outputs, hx_error *error) {
    const hx_method_info *info = &method->info;
    for (size_t i = 0; i < info->input_count; i++) {
        HX_TRY(hx_check_buffer(info->inputs[i], inputs[i].data, inputs[i].bytes, error));
        session->bound_inputs[i] = inputs[i].bytes ? inputs[i].data : session->spare;
    }
    char *spare = session->spare;
    for (size_t i = 0; i < info->output_count; i++) {
        bool direct;
        HX_TRY(check_output(info, inputs, outputs, i, &direct, error));
        session->bound_outputs[i] = direct ? outputs[i].data : spare;
        if (!direct) spare += spare_bytes(info->outputs[i]);
    }
    for (size_t i = info->output_count; i < method->graph->output_count; i++)
        session->bound_outputs[i] = &session->lengths[i - info->output_count];
    for (size_t i = 0; i < method->graph->variable_count; i++)
        session->bound_variables[i] =
            method->variables[i] == HX_RANDOM_SLOT ? &session->random : session->variables[method->variables[i]];
    return HX_OK;
}

void hx_session_note_write(hx_session *session, size_t variable) {
    for (size_t m = 0; m < hx_program_method_count(session->program); m++)
        session->is_in_range[m * session->program->variables.count + variable] = false;
}

/* Checks the inputs on every run, but state only after it was set or replaced. A cache that gains a few rows is not
 * checked again, because the method computed those rows from checked inputs. */
static hx_status check_ranges(hx_session *session, size_t method_index, hx_error *error) {
    const hx_loaded_method *method = &session->program->methods[method_index];
    const hx_graph *graph = method->graph;
    bool *is_in_range = session->is_in_range + method_index * session->program->variables.count;
    for (size_t i = 0; method->guards && i < graph->input_count; i++)
        HX_TRY(hx_guard_check(&method->guards[i], graph->inputs[i], session->bound_inputs[i], error));
    for (size_t i = 0; method->guards && i < graph->variable_count; i++) {
        if (method->variables[i] == HX_RANDOM_SLOT || is_in_range[method->variables[i]]) continue;
        HX_TRY(hx_guard_check(&method->guards[graph->input_count + i], graph->variables[i].value,
                              session->bound_variables[i], error));
        is_in_range[method->variables[i]] = true;
    }
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].update && !hx_cache_write(&graph->variables[i]))
            hx_session_note_write(session, method->variables[i]);
    return HX_OK;
}

static void forward_profile(void *user, const hx_node *node, const char *kernel, double start_ms, double end_ms) {
    const hx_session *session = user;
    session->profile(session->profile_user, node, kernel, start_ms, end_ms);
}

/* Sets a bounded output's length. If the bounded axis is not the first, also moves rows together over the padding. */
static hx_status cut_to_length(const hx_tensor_info *tensor, int64_t length, hx_output *output, hx_error *error) {
    int64_t capacity = tensor->dims[tensor->bounded_axis];
    if (length < 0 || length > capacity)
        return hx_fail(error, HX_BAD_INPUT, "%s has room for %lld entries, not %lld", tensor->name, (long long)capacity,
                       (long long)length);
    output->length = length;
    size_t rows = 1;
    for (int axis = 0; axis < tensor->bounded_axis; axis++) rows *= (size_t)tensor->dims[axis];
    if (!output->data || !tensor->bytes || rows == 1) return HX_OK;
    size_t padded = tensor->bytes / rows, kept = padded / (size_t)capacity * (size_t)length;
    char *data = output->data;
    for (size_t row = 1; row < rows; row++) memmove(data + row * kept, data + row * padded, kept);
    memset(data + rows * kept, 0, tensor->bytes - rows * kept);
    return HX_OK;
}

hx_status hx_check_call(const hx_session *session, size_t method_index, const hx_input *inputs, size_t input_count,
                        const hx_output *outputs, size_t output_count, hx_error *error) {
    const hx_method_info *info = session ? hx_program_method(session->program, method_index) : NULL;
    if (!info) return hx_fail(error, HX_BAD_ARGUMENT, "there is no session, or it has no method %zu", method_index);
    if (input_count != info->input_count || output_count != info->output_count || (input_count && !inputs) ||
        (output_count && !outputs))
        return hx_fail(error, HX_BAD_INPUT, "%s has %zu inputs and %zu outputs, but was given %zu and %zu", info->name,
                       info->input_count, info->output_count, inputs ? input_count : 0, outputs ? output_count : 0);
    return HX_OK;
}

void hx_session_set_cancelled(hx_session *session, bool is_cancelled) { session->is_cancelled = is_cancelled; }

hx_status hx_check_cancelled(const hx_session *session, hx_error *error) {
    return session->is_cancelled ? hx_fail(error, HX_CANCELLED, "cancelled") : HX_OK;
}

static bool changes_state(const hx_graph *graph) {
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].update) return true;
    return false;
}

hx_status hx_session_run(hx_session *session, size_t method_index, const hx_input *inputs, size_t input_count,
                         hx_output *outputs, size_t output_count, hx_error *error) {
    HX_TRY(hx_check_call(session, method_index, inputs, input_count, outputs, output_count, error));
    const hx_method_info *info = &session->program->methods[method_index].info;
    const hx_loaded_method *method = &session->program->methods[method_index];
    HX_TRY(bind_buffers(session, method, inputs, outputs, error));
    HX_TRY(hx_check_cancelled(session, error));
    HX_TRY(check_ranges(session, method_index, error));

    hx_cpu_call call = {.pool = session->pool,
                        .arena = session->arena,
                        .inputs = session->bound_inputs,
                        .outputs = session->bound_outputs,
                        .variables = session->bound_variables,
                        .run_opaque = hx_npu_run,
                        .opaque_user = session->program->npu,
                        .is_cancelled = changes_state(method->graph) ? NULL : &session->is_cancelled,
                        .profile = session->profile ? forward_profile : NULL,
                        .user = session};
    HX_TRY(hx_cpu_run(method->plan, &call, error));
    for (size_t i = 0; i < method->graph->variable_count; i++)
        session->random.call += method->variables[i] == HX_RANDOM_SLOT;
    const int64_t *length = method->graph->output_count > output_count ? session->lengths : NULL;
    for (size_t i = 0; i < output_count; i++) {
        if (outputs[i].data && outputs[i].data != session->bound_outputs[i])
            memcpy(outputs[i].data, session->bound_outputs[i], outputs[i].bytes);
        outputs[i].length = info->outputs[i]->rank ? info->outputs[i]->dims[0] : 1;
        if (length && info->outputs[i]->flags & HX_TENSOR_BOUNDED)
            HX_TRY(cut_to_length(info->outputs[i], *length++, &outputs[i], error));
    }
    return HX_OK;
}

void hx_session_set_seed(hx_session *session, uint64_t seed) { session->random = (hx_random_state){seed}; }

void hx_session_reset_state(hx_session *session) {
    session->random.call = 0;
    for (size_t i = 0; i < session->program->variables.count; i++)
        if (session->program->variables.items[i].value->role == HX_STATE) reset_variable(session, i);
}

static hx_status find_variable(const hx_session *session, const char *name, const void *data, size_t bytes,
                               size_t *out_variable, hx_error *error) {
    HX_TRY(hx_program_find_variable(session->program, name, out_variable, error));
    return hx_check_buffer(hx_program_variable(session->program, *out_variable), data, bytes, error);
}

hx_status hx_session_get_variable(const hx_session *session, const char *name, void *data, size_t bytes,
                                  hx_error *error) {
    size_t variable;
    HX_TRY(find_variable(session, name, data, bytes, &variable, error));
    if (bytes) memcpy(data, session->variables[variable], bytes);
    return HX_OK;
}

hx_status hx_session_set_variable(hx_session *session, const char *name, const void *data, size_t bytes,
                                  hx_error *error) {
    size_t variable;
    HX_TRY(find_variable(session, name, data, bytes, &variable, error));
    if (bytes) memcpy(session->variables[variable], data, bytes);
    hx_session_note_write(session, variable);
    return HX_OK;
}
