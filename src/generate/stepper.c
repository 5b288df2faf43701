#include "generate/stepper.h"

#include <string.h>

#include "base/number.h"
#include "runtime/program.h"

/* A call of `prefill` is taken to cost as much as decoding this fraction of its tokens one at a time. */
enum { PREFILL_SPEEDUP = 16 };

static const char *const INPUT_NAMES[HX_STEP_INPUT_COUNT] = {"input_ids", "cache_position", "last", "attention_mask",
                                                             "samples"};

#define BIT(input) (1U << (input))
#define DECODER_INPUTS (BIT(HX_STEP_TOKENS) | BIT(HX_STEP_POSITIONS))

static hx_status fail_method(const char *name, hx_error *error) {
    return hx_fail(error, HX_BAD_MODEL, "the method '%s' lacks the inputs or the output that generating needs", name);
}

static hx_status bind_input(hx_program *program, const hx_method_info *info, hx_step_method *method, hx_error *error) {
    const hx_tensor_info *tensor = info->inputs[method->input_count];
    hx_step_input kind = 0;
    while (kind < HX_STEP_INPUT_COUNT && strcmp(INPUT_NAMES[kind], tensor->name) != 0) kind++;
    if (kind == HX_STEP_INPUT_COUNT || method->buffers[kind]) return fail_method(info->name, error);
    size_t length = tensor->bytes / hx_dtype_size(tensor->dtype);
    if (kind != HX_STEP_LAST && !method->length) method->length = length;
    if (!length || length != (kind == HX_STEP_LAST ? 1 : method->length) ||
        tensor->dtype != (kind == HX_STEP_SAMPLES ? HX_F32 : HX_I64))
        return fail_method(info->name, error);
    HX_TRY(hx_program_allocate_buffer(program, tensor->bytes, &method->buffers[kind], error));
    method->inputs[method->input_count++] = (hx_input){method->buffers[kind], tensor->bytes};
    return HX_OK;
}

/* Leaves `method` empty if the program has none of that name. `needed` has a bit for each input that it must have. */
static hx_status bind_method(hx_program *program, const char *name, unsigned needed, hx_step_method *method,
                             hx_error *error) {
    if (hx_program_find_method(program, name, &method->index, NULL) != HX_OK) return HX_OK;
    const hx_method_info *info = hx_program_method(program, method->index);
    while (method->input_count < info->input_count) HX_TRY(bind_input(program, info, method, error));
    for (int kind = 0; kind < HX_STEP_INPUT_COUNT; kind++)
        if (needed & BIT(kind) && !method->buffers[kind]) return fail_method(name, error);
    if (info->output_count != 1 || info->outputs[0]->dtype != HX_F32) return fail_method(name, error);
    method->output.bytes = info->outputs[0]->bytes;
    return HX_OK;
}

hx_status hx_stepper_init(hx_stepper *stepper, hx_arena *arena, hx_session *session,
                          const hx_generation_settings *settings, hx_error *error) {
    *stepper = (hx_stepper){session, session->program, settings->context};
    hx_step_method *encode = &stepper->encode, *prefill = &stepper->prefill, *decode = &stepper->decode;
    bool is_speech = settings->speech.sample_rate > 0;
    unsigned source = is_speech ? BIT(HX_STEP_SAMPLES) : BIT(HX_STEP_TOKENS) | BIT(HX_STEP_MASK);
    HX_TRY(bind_method(stepper->program, "encode", source, encode, error));
    HX_TRY(bind_method(stepper->program, "prefill", DECODER_INPUTS | BIT(HX_STEP_LAST), prefill, error));
    HX_TRY(bind_method(stepper->program, "decode", DECODER_INPUTS, decode, error));
    size_t bytes = decode->output.bytes;
    if (is_speech && !encode->length) return fail_method("encode", error);
    if (decode->length != 1 || !bytes) return fail_method("decode", error);
    if (prefill->length > stepper->context || (prefill->length && prefill->output.bytes != bytes))
        return fail_method("prefill", error);

    HX_TRY(hx_program_allocate_buffer(stepper->program, bytes, &decode->output.data, error));
    prefill->output.data = decode->output.data;
    stepper->logits = (hx_logit_row){decode->output.data, bytes / sizeof(float)};
    stepper->cached = HX_NEW(arena, int32_t, stepper->context);
    return stepper->cached ? HX_OK : hx_fail_memory(error);
}

void hx_stepper_free(hx_stepper *stepper) {
    if (!stepper->program) return;
    const hx_step_method *methods[] = {&stepper->encode, &stepper->prefill, &stepper->decode};
    for (size_t i = 0; i < HX_COUNT(methods); i++)
        for (int kind = 0; kind < HX_STEP_INPUT_COUNT; kind++)
            hx_program_release_buffer(stepper->program, methods[i]->buffers[kind]);
    hx_program_release_buffer(stepper->program, stepper->logits.values);
}

void hx_stepper_reset(hx_stepper *stepper) {
    hx_session_reset_state(stepper->session);
    stepper->cached_count = 0;
}

/* The progress report has no step's name, so that nothing is drawn over the text. */
hx_status hx_stepper_check_cancelled(const hx_stepper *stepper, hx_error *error) {
    HX_TRY(hx_check_cancelled(stepper->session, error));
    return hx_progress(&stepper->session->program->host, "", 0, 0, error);
}

static hx_status run(hx_stepper *stepper, hx_step_method *method, hx_error *error) {
    HX_TRY(hx_stepper_check_cancelled(stepper, error));
    hx_status status =
        hx_session_run(stepper->session, method->index, method->inputs, method->input_count, &method->output, 1, error);
    /* A cancelled run leaves the cache whole. */
    if (status != HX_OK && status != HX_CANCELLED) hx_stepper_reset(stepper);
    return status;
}

/* Pads by repeating the last token, whose activations lie in the ranges that a quantized program has seen. */
static void set_tokens(hx_step_method *method, const int32_t *ids, size_t count) {
    int64_t *tokens = method->buffers[HX_STEP_TOKENS];
    for (size_t i = 0; i < method->length; i++) tokens[i] = ids[HX_MIN(i, count - 1)];
}

hx_status hx_stepper_encode_text(hx_stepper *stepper, hx_token_list source, hx_error *error) {
    set_tokens(&stepper->encode, source.ids, source.count);
    int64_t *mask = stepper->encode.buffers[HX_STEP_MASK];
    for (size_t i = 0; i < stepper->encode.length; i++) mask[i] = i < source.count;
    stepper->cached_count = 0;
    return run(stepper, &stepper->encode, error);
}

hx_status hx_stepper_encode_speech(hx_stepper *stepper, const float *samples, size_t count, hx_error *error) {
    float *window = stepper->encode.buffers[HX_STEP_SAMPLES];
    memcpy(window, samples, count * sizeof *window);
    memset(window + count, 0, (stepper->encode.length - count) * sizeof *window);
    stepper->cached_count = 0;
    return run(stepper, &stepper->encode, error);
}

size_t hx_stepper_rewind(hx_stepper *stepper, hx_token_list tokens) {
    size_t kept = 0;
    while (kept < stepper->cached_count && kept + 1 < tokens.count && stepper->cached[kept] == tokens.ids[kept]) kept++;
    stepper->cached_count = kept;
    return tokens.count - kept;
}

/* Padding writes to the cache past the last real token. Nothing attends to those positions before they are written
 * again. A chunk that would pass the context's end starts earlier instead, and computes some tokens a second time. */
static hx_status feed_chunk(hx_stepper *stepper, hx_step_method *method, hx_token_list tokens, hx_error *error) {
    size_t first = HX_MIN(stepper->cached_count, stepper->context - method->length);
    size_t count = HX_MIN(method->length, tokens.count - first);
    set_tokens(method, tokens.ids + first, count);
    int64_t *positions = method->buffers[HX_STEP_POSITIONS], *last = method->buffers[HX_STEP_LAST];
    for (size_t i = 0; i < method->length; i++) positions[i] = (int64_t)(first + i);
    if (last) *last = (int64_t)count - 1;
    HX_TRY(run(stepper, method, error));
    memcpy(stepper->cached + first, tokens.ids + first, count * sizeof *tokens.ids);
    stepper->cached_count = first + count;
    return HX_OK;
}

hx_status hx_stepper_feed(hx_stepper *stepper, hx_token_list tokens, hx_error *error) {
    while (stepper->cached_count < tokens.count) {
        size_t left = tokens.count - stepper->cached_count, chunk = stepper->prefill.length;
        bool prefills = chunk && left > 1 && left * PREFILL_SPEEDUP > chunk;
        HX_TRY(feed_chunk(stepper, prefills ? &stepper->prefill : &stepper->decode, tokens, error));
    }
    return HX_OK;
}
