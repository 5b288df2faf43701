#include "generate/token_loop.h"

#include <string.h>

#include "runtime/program.h"

const char *hx_stop_name(hx_stop stop) {
    static const char *const names[] = {"end", "max_tokens", "context_full", "cancelled"};
    return (size_t)stop < HX_COUNT(names) ? names[stop] : "unknown";
}

hx_status hx_token_loop_init(hx_token_loop *loop, hx_arena *arena, hx_session *session,
                             const hx_generation_settings *settings, hx_error *error) {
    *loop = (hx_token_loop){settings, &session->program->host, .tokens = HX_NEW(arena, int32_t, settings->context + 1),
                            .scratch = HX_NEW(arena, float, settings->context)};
    if (!loop->tokens || !loop->scratch) return hx_fail_memory(error);
    HX_TRY(hx_stepper_init(&loop->stepper, arena, session, settings, error));
    return hx_sampler_init(&loop->sampler, arena, loop->stepper.logits.count, error);
}

static hx_status check_prompt(hx_token_list prompt, size_t most, hx_error *error) {
    if (!prompt.count) return hx_fail(error, HX_BAD_INPUT, "the prompt is empty");
    if (prompt.count > most)
        return hx_fail(error, HX_BAD_INPUT,
                       "the prompt has %zu tokens, and the program's context holds %zu: shorten the prompt, or compile "
                       "with a larger --context",
                       prompt.count, most);
    return HX_OK;
}

static size_t max_length_of(const hx_token_loop *loop, const hx_token_job *job, size_t prompt_count) {
    if (job->options.max_tokens) return prompt_count + (size_t)job->options.max_tokens;
    return loop->settings->max_length > prompt_count ? loop->settings->max_length : SIZE_MAX;
}

/* Feeds what is new in the sequence, and appends the next token to it. */
static hx_status extend(hx_token_loop *loop, const hx_token_job *job, hx_token_sequence *sequence, hx_error *error) {
    hx_logit_row logits = loop->stepper.logits;
    HX_TRY(hx_stepper_feed(&loop->stepper, sequence->tokens, error));
    hx_constrain_logits(loop->settings, job->options.repetition_penalty, sequence, loop->scratch, logits);
    return hx_sample(&loop->sampler, &job->options, logits.values, &loop->tokens[sequence->tokens.count++], error);
}

static bool has_stopped(const hx_token_loop *loop, const hx_token_sequence *sequence, hx_stop *out_stop) {
    size_t count = sequence->tokens.count, context = loop->settings->context;
    if (hx_has_token(loop->settings->stop_tokens, loop->tokens[count - 1])) {
        *out_stop = HX_STOP_END;
    } else if (count == sequence->max_length) {
        *out_stop = HX_STOP_MAX_TOKENS;
    } else if (count > context) {
        *out_stop = HX_STOP_CONTEXT_FULL;
        hx_log(loop->host, HX_LOG_WARNING,
               "the context of %zu tokens is full, so the text stops here. A larger --context makes room for more",
               context);
    } else {
        return false;
    }
    return true;
}

hx_status hx_token_loop_continue(hx_token_loop *loop, const hx_token_job *job, hx_token_list start,
                                 hx_generation *result, hx_error *error) {
    HX_TRY(check_prompt(start, loop->settings->context, error));
    memcpy(loop->tokens, start.ids, start.count * sizeof *start.ids);
    hx_token_sequence sequence = {{loop->tokens, start.count}, start.count, max_length_of(loop, job, start.count)};
    if (loop->stepper.encode.length) sequence.source = job->prompt;
    result->prefilled += hx_stepper_rewind(&loop->stepper, start);
    do {
        bool is_first = sequence.tokens.count == start.count;
        double start_ms = hx_now_ms();
        HX_TRY(extend(loop, job, &sequence, error));
        *(is_first ? &result->prefill_ms : &result->decode_ms) += hx_now_ms() - start_ms;
        result->decoded += !is_first;
        HX_TRY(job->on_token(job->user, loop->tokens[sequence.tokens.count - 1], error));
    } while (!has_stopped(loop, &sequence, &result->stop));
    return HX_OK;
}

hx_status hx_token_loop_answer(hx_token_loop *loop, const hx_token_job *job, hx_generation *result, hx_error *error) {
    hx_sampler_seed(&loop->sampler, job->options.seed);
    hx_token_list start = {&loop->settings->start_token, loop->settings->start_token != HX_NO_TOKEN};
    if (!loop->stepper.encode.length)
        return hx_token_loop_continue(loop, job, job->prompt.count ? job->prompt : start, result, error);

    HX_TRY(check_prompt(job->prompt, loop->stepper.encode.length, error));
    double start_ms = hx_now_ms();
    HX_TRY(hx_stepper_encode_text(&loop->stepper, job->prompt, error));
    result->prefill_ms += hx_now_ms() - start_ms;
    result->prefilled += job->prompt.count;
    return hx_token_loop_continue(loop, job, start, result, error);
}
