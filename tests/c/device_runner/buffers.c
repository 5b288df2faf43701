/* Run by test_buffers.py, and linked with -Wl,--wrap=hx_program_allocate_buffer. Prints what it finds as JSON. */
#include <stdio.h>

#include "generate/stepper.h"
#include "train/trainer.h"

hx_status allocate(hx_program *program, size_t bytes, void **out_buffer,
                   hx_error *error) __asm__("__real_hx_program_allocate_buffer");
hx_status record(hx_program *program, size_t bytes, void **out_buffer,
                 hx_error *error) __asm__("__wrap_hx_program_allocate_buffer");

static struct {
    uintptr_t start;
    size_t bytes;
} buffers[256];
static size_t buffer_count;

hx_status record(hx_program *program, size_t bytes, void **out_buffer, hx_error *error) {
    HX_TRY(allocate(program, bytes, out_buffer, error));
    buffers[buffer_count].start = (uintptr_t)*out_buffer;
    buffers[buffer_count++].bytes = bytes;
    return HX_OK;
}

static int is_shared(const void *data) {
    for (size_t i = 0; i < buffer_count; i++)
        if ((uintptr_t)data - buffers[i].start < buffers[i].bytes) return 1;
    return 0;
}

/* The stepper reports progress after it has checked the session, and before it runs. */
static bool cancel_late(void *session, const char *step, uint64_t done, uint64_t total) {
    (void)step, (void)done, (void)total;
    hx_session_set_cancelled(session, true);
    return true;
}

static hx_status generate(hx_session *session, hx_error *error) {
    static const int32_t ids[] = {1, 2, 3};
    hx_program *program = session->program;
    hx_generation_settings settings;
    hx_stepper stepper;
    HX_TRY(hx_read_generation_settings(&program->arena, &program->module, &settings, error));
    HX_TRY(hx_stepper_init(&stepper, &program->arena, session, &settings, error));
    HX_TRY(hx_stepper_feed(&stepper, (hx_token_list){ids, 2}, error));
    program->host.progress = cancel_late;
    program->host.user = session;
    bool is_cancelled = hx_stepper_feed(&stepper, (hx_token_list){ids, 3}, error) == HX_CANCELLED;
    printf("{\"logits\": %d, \"tokens\": %d, \"cancelled\": %d, \"cached\": %zu}", is_shared(stepper.logits.values),
           is_shared(stepper.decode.inputs->data), is_cancelled, stepper.cached_count);
    hx_stepper_free(&stepper);
    return HX_OK;
}

static hx_status train(hx_session *session, hx_error *error) {
    static const int64_t zeros[64];
    hx_trainer *trainer;
    HX_TRY(hx_trainer_create(session, NULL, &trainer, error));
    hx_input batch[] = {{zeros, hx_trainer_input(trainer, 0)->bytes}, {zeros, hx_trainer_input(trainer, 1)->bytes}};
    for (int i = 0; i < 2; i++) {
        HX_TRY(hx_trainer_backward(trainer, batch, HX_COUNT(batch), 0, NULL, error));
        printf(i ? ", %d]" : "[%d", is_shared(trainer->outputs[trainer->parameter_count].data));
    }
    hx_trainer_destroy(trainer);
    return HX_OK;
}

int main(int count, char **words) {
    hx_program *program;
    hx_session *session;
    hx_error error = {0};
    if (count != 3 || hx_program_load_file(words[2], NULL, &program, &error) ||
        hx_session_create(program, NULL, &session, &error) || (*words[1] == 't' ? train : generate)(session, &error)) {
        puts(error.message);
        return 1;
    }
    hx_session_destroy(session);
    hx_program_destroy(program);
    return 0;
}
