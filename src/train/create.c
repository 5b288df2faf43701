/* Creates a trainer: checks the program's `train` method against hxp/training.h, and allocates the buffers. */
#include <stdlib.h>
#include <string.h>

#include "hxp/batch_note.h"
#include "train/trainer.h"

/* On an NPU, if the model computes its own loss (a mean, with small gradients), the loss scale starts at 2^this. */
#define FIRST_MODEL_SCALE_EXPONENT 10
#define PIECE_ELEMENTS 32768

static hx_status fail_malformed(hx_error *error) {
    return hx_fail(error, HX_BAD_FILE, "the program's training method is malformed: compile it again");
}

static bool is_input(const hx_method_info *method, size_t index, const char *prefix, hx_dtype dtype) {
    return index < method->input_count && method->inputs[index]->dtype == dtype &&
           strncmp(method->inputs[index]->name, prefix, strlen(prefix)) == 0;
}

static hx_status read_signature(hx_trainer *trainer, hx_error *error) {
    const hx_program *program = trainer->session->program;
    const char *loss = hx_module_note(&program->module, HX_LOSS_NOTE),
               *classes = hx_module_note(&program->module, HX_CLASSES_NOTE);
    for (hx_loss each = HX_LOSS_MSE; loss && each <= HX_LOSS_MODEL; each++)
        if (strcmp(loss, hx_loss_name(each)) == 0) trainer->loss = each;
    if (!trainer->loss || hx_program_find_method(program, HX_TRAIN_METHOD, &trainer->method_index, NULL) != HX_OK)
        return hx_fail(error, HX_BAD_INPUT, "the program cannot be trained: compile it with --train GLOB and --loss");
    trainer->classes = classes ? strtoll(classes, NULL, 10) : 0;

    const hx_method_info *method = trainer->method = hx_program_method(program, trainer->method_index);
    size_t last = method->input_count - 1, end = last - (trainer->loss == HX_LOSS_MODEL ? 0 : 2);
    if (!is_input(method, last, HX_SCALE_INPUT, HX_F32) || method->inputs[last]->bytes != sizeof(float) || end > last ||
        !method->output_count || method->outputs[0]->dtype != HX_F32 || method->outputs[0]->bytes != sizeof(float))
        return fail_malformed(error);
    if (trainer->loss != HX_LOSS_MODEL) {
        bool classifies = trainer->loss == HX_LOSS_CROSS_ENTROPY;
        if (!is_input(method, end, HX_TARGET_INPUT, classifies ? HX_I64 : HX_F32) ||
            !is_input(method, end + 1, HX_WEIGHTS_INPUT, HX_F32) || !method->inputs[end + 1]->bytes ||
            (classifies && method->inputs[end]->bytes != 2 * method->inputs[end + 1]->bytes))
            return fail_malformed(error);
    }
    while (is_input(method, end - trainer->noise_inputs - 1, HX_NOISE_PREFIX, HX_F32)) trainer->noise_inputs++;
    trainer->model_inputs = end - trainer->noise_inputs;
    return HX_OK;
}

static hx_status read_batch(hx_trainer *trainer, hx_error *error) {
    const hx_module *module = &trainer->session->program->module;
    hx_batch *batch = &trainer->batch;
    HX_TRY(hx_method_batch(&trainer->arena, module, &module->methods.items[trainer->method_index], batch, error));
    batch->outputs = NULL;
    if (trainer->loss == HX_LOSS_MODEL) return HX_OK;
    size_t target = trainer->model_inputs + trainer->noise_inputs;
    trainer->weights_outer = batch->inputs[target + 1].outer;
    batch->inputs[trainer->model_inputs] = batch->inputs[target];
    return HX_OK;
}

static void *add_state(hx_trainer *trainer, const char *name, const char *suffix, hx_tensor_info info, void *data) {
    info.name = hx_arena_printf(&trainer->arena, "%s.%s", name, suffix);
    info.flags = 0;
    if (!data) data = hx_arena_alloc(&trainer->arena, 1, info.bytes);
    return info.name && data && HX_PUSH(&trainer->arena, &trainer->state, (hx_trainer_tensor){info, data}) ? data
                                                                                                           : NULL;
}

static hx_status add_parameter(hx_trainer *trainer, size_t output, hx_error *error) {
    const hx_tensor_info *port = trainer->method->outputs[output];
    size_t index;
    if (hx_program_find_variable(trainer->session->program, port->name, &index, NULL) != HX_OK)
        return fail_malformed(error);
    const hx_tensor_info *variable = hx_program_variable(trainer->session->program, index);
    if (variable->dtype != HX_F32 || port->dtype != HX_F32 || variable->bytes != port->bytes)
        return fail_malformed(error);

    hx_parameter *parameter = &trainer->parameters[trainer->parameter_count++];
    *parameter = (hx_parameter){variable->bytes / sizeof(float), trainer->session->variables[index]};
    trainer->outputs[output].bytes = port->bytes;
    trainer->element_count += parameter->count;
    bool allocated = true;
    for (size_t first = 0; first < parameter->count && allocated; first += PIECE_ELEMENTS)
        allocated = HX_PUSH(&trainer->arena, &trainer->pieces,
                            (hx_parameter_piece){parameter, first, HX_MIN(first + PIECE_ELEMENTS, parameter->count)});
    if (trainer->options.optimizer == HX_OPTIMIZER_ADAMW) {
        parameter->first_moment = add_state(trainer, variable->name, "exp_avg", *variable, NULL);
        parameter->second_moment = add_state(trainer, variable->name, "exp_avg_sq", *variable, NULL);
        allocated &= parameter->first_moment && parameter->second_moment;
    } else if (trainer->options.momentum > 0) {
        parameter->first_moment = add_state(trainer, variable->name, "momentum_buffer", *variable, NULL);
        allocated &= parameter->first_moment != NULL;
    }
    return allocated ? HX_OK : hx_fail_memory(error);
}

static size_t padded_count(const hx_parameter *parameter) {
    enum { ALIGNED_FLOATS = 32 };
    return (parameter->count / ALIGNED_FLOATS + 1) * ALIGNED_FLOATS;
}

hx_status hx_allocate_gradients(hx_trainer *trainer, bool are_fresh, hx_error *error) {
    size_t count = 0;
    for (size_t p = 0; p < trainer->parameter_count; p++) count += padded_count(&trainer->parameters[p]);
    void **buffer = are_fresh ? &trainer->fresh_gradients : &trainer->gradients;
    HX_TRY(hx_program_allocate_buffer(trainer->program, count * sizeof(float), buffer, error));
    float *next = *buffer;
    for (size_t p = 0; p < trainer->parameter_count; p++) {
        hx_parameter *parameter = &trainer->parameters[p];
        *(are_fresh ? &parameter->fresh : &parameter->gradient) = next;
        next += padded_count(parameter);
    }
    return HX_OK;
}

static hx_status allocate(hx_trainer *trainer, hx_error *error) {
    const hx_program *program = trainer->session->program;
    const hx_method_info *method = trainer->method;
    hx_arena *arena = &trainer->arena;
    trainer->inputs = HX_NEW(arena, hx_input, method->input_count);
    trainer->own_inputs =
        hx_buffers_for(arena, program->methods[trainer->method_index].graph->inputs + trainer->model_inputs,
                       method->input_count - trainer->model_inputs);
    trainer->outputs = HX_NEW(arena, hx_output, method->output_count);
    trainer->parameters = HX_NEW(arena, hx_parameter, method->output_count);
    trainer->saved_state = HX_NEW(arena, void *, program->variables.count);
    hx_tensor_info counters =
        hx_type_info(&(hx_type){HX_I64, HX_SHAPE(sizeof trainer->counters / sizeof(int64_t))}, NULL);
    if (!trainer->inputs || !trainer->own_inputs || !trainer->outputs || !trainer->parameters ||
        !trainer->saved_state || !add_state(trainer, "trainer", "counters", counters, &trainer->counters))
        return hx_fail_memory(error);
    for (size_t i = trainer->model_inputs; i < method->input_count; i++)
        trainer->inputs[i] = (hx_input){trainer->own_inputs[i - trainer->model_inputs], method->inputs[i]->bytes};
    for (size_t i = 0; i < program->variables.count; i++) {
        const hx_tensor_info *variable = hx_program_variable(program, i);
        if (variable->flags & HX_TENSOR_TRAINABLE) continue;
        trainer->saved_state[i] = hx_arena_alloc(arena, 1, variable->bytes);
        if (!trainer->saved_state[i]) return hx_fail_memory(error);
    }
    trainer->outputs[0] = (hx_output){.data = HX_NEW(arena, float, 1), .bytes = sizeof(float)};
    if (!trainer->outputs[0].data) return hx_fail_memory(error);
    for (size_t i = 1; i < method->output_count; i++) HX_TRY(add_parameter(trainer, i, error));
    return hx_allocate_gradients(trainer, false, error);
}

hx_status hx_trainer_create(hx_session *session, const hx_train_options *given, hx_trainer **out_trainer,
                            hx_error *error) {
    if (!session || !out_trainer) return hx_fail(error, HX_BAD_ARGUMENT, "the session or out_trainer is NULL");
    *out_trainer = NULL;
    hx_train_options options;
    HX_TRY(hx_options_copy(&options, sizeof options, given, error));
    HX_TRY(hx_settle_train_options(&options, error));
    hx_trainer *trainer = hx_alloc(&session->program->host, 1, sizeof *trainer);
    if (!trainer) return hx_fail_memory(error);
    *trainer = (hx_trainer){session, {.host = &session->program->host}, options, .program = session->program};
    hx_status status = read_signature(trainer, error);
    if (status == HX_OK) status = read_batch(trainer, error);
    if (status == HX_OK) status = allocate(trainer, error);
    if (session->program->npu && trainer->loss == HX_LOSS_MODEL)
        trainer->counters.scale_exponent = FIRST_MODEL_SCALE_EXPONENT;
    if (status == HX_OK)
        *out_trainer = trainer;
    else
        hx_trainer_destroy(trainer);
    return status;
}

void hx_trainer_destroy(hx_trainer *trainer) {
    if (!trainer) return;
    hx_program_release_buffer(trainer->program, trainer->gradients);
    hx_program_release_buffer(trainer->program, trainer->fresh_gradients);
    hx_arena_free(&trainer->arena);
    hx_free(trainer->arena.host, trainer);
}

hx_loss hx_trainer_loss(const hx_trainer *trainer) { return trainer->loss; }
const hx_batch *hx_trainer_batch(const hx_trainer *trainer) { return &trainer->batch; }
int64_t hx_trainer_step_count(const hx_trainer *trainer) { return trainer->counters.steps; }

const hx_tensor_info *hx_trainer_input(const hx_trainer *trainer, size_t input) {
    if (input < trainer->model_inputs) return trainer->method->inputs[input];
    bool is_target = input == trainer->model_inputs && trainer->loss != HX_LOSS_MODEL;
    return is_target ? trainer->method->inputs[input + trainer->noise_inputs] : NULL;
}

const hx_tensor_info *hx_trainer_state(hx_trainer *trainer, size_t index, void **out_data) {
    if (index >= trainer->state.count) return NULL;
    if (out_data) *out_data = trainer->state.items[index].data;
    return &trainer->state.items[index].info;
}
