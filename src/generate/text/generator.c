#include "generate/text/generator.h"

#include <string.h>

#include "base/buffer.h"
#include "base/number.h"
#include "generate/speech.h"
#include "generate/text/spacing.h"
#include "runtime/program.h"

struct hx_generator {
    hx_arena arena;
    hx_generation_settings settings;
    hx_tokenizer *tokenizer;
    hx_detokenizer *detokenizer;
    hx_chat_template *chat; /* or NULL */
    hx_run_job_fn *run_job;
    void *run_user;
    hx_token_loop loop; /* unused if the jobs run elsewhere */

    /* The current call, and what its result points to. */
    hx_token_job job;
    hx_generation result;
    hx_tokens prompt;
    int32_t speech_prompt[HX_MOST_SPEECH_PROMPT];
    hx_buffer text, tokens;
    size_t settled_bytes; /* how much of `text` is final, and has been passed to the caller */
};

static hx_status read_attachments(hx_generator *g, const hx_module *module, hx_error *error) {
    HX_TRY(hx_read_generation_settings(&g->arena, module, &g->settings, error));
    const hx_attachment *tokenizer = hx_module_attachment(module, HX_TOKENIZER_ATTACHMENT);
    const hx_attachment *chat = hx_module_attachment(module, HX_CHAT_ATTACHMENT);
    if (!tokenizer) return hx_fail(error, HX_BAD_FILE, "the program has no tokenizer");
    HX_TRY(hx_tokenizer_create(tokenizer->data, tokenizer->size, g->arena.host, &g->tokenizer, error));
    HX_TRY(hx_detokenizer_create(g->tokenizer, true, &g->detokenizer, error));
    return chat ? hx_chat_template_create(chat->data, chat->size, g->arena.host, &g->chat, error) : HX_OK;
}

/* Destroys the generator after a failure, and yields the status. */
static hx_status keep_if_ok(hx_status status, hx_generator **generator) {
    if (status == HX_OK) return HX_OK;
    hx_generator_destroy(*generator);
    *generator = NULL;
    return status;
}

hx_status hx_generator_create_with(const hx_module *module, hx_run_job_fn *run_job, void *user,
                                   hx_generator **out_generator, hx_error *error) {
    const hx_host *host = module->ir.arena.host;
    hx_generator *g = *out_generator = hx_alloc_zeroed(host, 1, sizeof *g);
    if (!g) return hx_fail_memory(error);
    g->arena.host = g->text.host = g->tokens.host = host;
    g->run_job = run_job;
    g->run_user = user;
    return keep_if_ok(read_attachments(g, module, error), out_generator);
}

static hx_status run_here(void *user, const hx_generation_settings *settings, const hx_token_job *job,
                          hx_generation *result, hx_error *error) {
    return (settings->speech.sample_rate ? hx_token_loop_transcribe : hx_token_loop_answer)(user, job, result, error);
}

hx_status hx_generator_create(hx_session *session, hx_generator **out_generator, hx_error *error) {
    HX_TRY(hx_generator_create_with(&session->program->module, run_here, NULL, out_generator, error));
    hx_generator *g = *out_generator;
    g->run_user = &g->loop;
    return keep_if_ok(hx_token_loop_init(&g->loop, &g->arena, session, &g->settings, error), out_generator);
}

static void release_prompt(hx_generator *g) {
    if (g->prompt.ids) hx_tokens_release(g->tokenizer, &g->prompt);
    g->prompt = (hx_tokens){0};
}

static void forget_result(hx_generator *g) {
    release_prompt(g);
    hx_buffer_free(&g->text);
    hx_buffer_free(&g->tokens);
    g->settled_bytes = 0;
    g->result = (hx_generation){.text = ""};
}

void hx_generator_destroy(hx_generator *generator) {
    if (!generator) return;
    const hx_host *host = generator->arena.host;
    forget_result(generator);
    hx_chat_template_destroy(generator->chat);
    hx_detokenizer_destroy(generator->detokenizer);
    hx_tokenizer_destroy(generator->tokenizer);
    hx_stepper_free(&generator->loop.stepper);
    hx_arena_free(&generator->arena);
    hx_free(host, generator);
}

void hx_generator_reset(hx_generator *generator) { hx_stepper_reset(&generator->loop.stepper); }
int hx_generator_sample_rate(const hx_generator *generator) { return generator->settings.speech.sample_rate; }

static hx_status take_text(hx_generator *g, const char *text, size_t bytes, bool is_last, hx_error *error) {
    hx_buffer_append(&g->text, text, bytes);
    if (g->text.failed || g->tokens.failed) return hx_fail_memory(error);
    size_t first = g->settled_bytes;
    g->settled_bytes = g->settings.cleans_up_spaces ? hx_clean_up_spaces(&g->text, first, is_last) : g->text.size;
    const hx_generate_options *options = &g->job.options;
    if (!options->on_text || (is_last && g->settled_bytes == first)) return HX_OK;
    bool goes_on = options->on_text(options->user, hx_buffer_text(&g->text) + first, g->settled_bytes - first);
    return goes_on ? HX_OK : hx_fail(error, HX_CANCELLED, "cancelled");
}

static hx_status take_token(void *user, int32_t id, hx_error *error) {
    hx_generator *g = user;
    const char *text;
    size_t bytes;
    hx_buffer_append(&g->tokens, &id, sizeof id);
    HX_TRY(hx_detokenizer_push(g->detokenizer, id, &text, &bytes, error));
    return take_text(g, text, bytes, false, error);
}

static hx_status begin(hx_generator *g, bool is_speech, const hx_generate_options *options,
                       const hx_generation **out_result, hx_error *error) {
    forget_result(g);
    *out_result = &g->result;
    g->job = (hx_token_job){.on_token = take_token, .user = g};
    if (is_speech && !hx_generator_sample_rate(g))
        return hx_fail(error, HX_BAD_ARGUMENT, "this model reads text, and not speech");
    if (!is_speech && hx_generator_sample_rate(g))
        return hx_fail(error, HX_BAD_ARGUMENT, "this model reads speech, and not text: give it a recording");
    return hx_resolve_generate_options(&g->settings, options, &g->job.options, error);
}

static hx_status run_job(hx_generator *g, hx_error *error) {
    g->job.prompt = (hx_token_list){g->prompt.ids, g->prompt.count};
    hx_status status = g->run_job(g->run_user, &g->settings, &g->job, &g->result, error);
    const char *rest;
    size_t bytes;
    hx_status finished = hx_detokenizer_finish(g->detokenizer, &rest, &bytes, status == HX_OK ? error : NULL);
    if (status == HX_OK) status = finished == HX_OK ? take_text(g, rest, bytes, true, error) : finished;

    hx_generation *result = &g->result;
    if (status == HX_CANCELLED) result->stop = HX_STOP_CANCELLED;
    result->text = hx_buffer_text(&g->text);
    result->text_bytes = g->text.size;
    result->tokens = (const void *)g->tokens.data;
    result->token_count = g->tokens.size / sizeof *result->tokens;
    result->prompt_tokens = g->prompt.ids;
    result->prompt_token_count = g->prompt.count;
    return status;
}

hx_status hx_generate(hx_generator *generator, const char *prompt, size_t bytes, const hx_generate_options *options,
                      const hx_generation **out_result, hx_error *error) {
    HX_TRY(begin(generator, false, options, out_result, error));
    hx_text_piece piece = {prompt, bytes};
    HX_TRY(hx_tokenizer_encode(generator->tokenizer, &piece, 1, true, &generator->prompt, error));
    return run_job(generator, error);
}

/* Encodes a conversation without the `dropped` messages that follow its system message, if it has one. */
static hx_status encode_chat(hx_generator *g, const hx_chat_message *messages, size_t count, size_t dropped,
                             hx_error *error) {
    hx_chat_message *kept = hx_alloc(g->arena.host, count - dropped, sizeof *kept);
    if (!kept) return hx_fail_memory(error);
    for (size_t i = 0; i < count - dropped; i++)
        kept[i] = messages[i == 0 && messages[0].role == HX_CHAT_SYSTEM ? 0 : i + dropped];
    release_prompt(g);
    hx_status status = hx_tokenizer_encode_chat(g->tokenizer, g->chat, kept, count - dropped, &g->prompt, error);
    hx_free(g->arena.host, kept);
    return status;
}

/* Keeps the newest turns that fit in half the context, and at least the last message. Leaving out any turn makes the
 * cache useless, so enough go that the next few turns fit too. */
static hx_status drop_oldest_turns(hx_generator *g, const hx_chat_message *messages, size_t count, hx_error *error) {
    size_t dropped = (count - 1) / 2 * 2;
    if (!dropped) return HX_OK;
    for (; dropped > 2; dropped -= 2) {
        HX_TRY(encode_chat(g, messages, count, dropped - 2, error));
        if (g->prompt.count > g->settings.context / 2) break;
    }
    g->result.dropped_messages = dropped;
    hx_log(g->arena.host, HX_LOG_WARNING, "the context of %zu tokens is full, so the oldest %zu messages are left out",
           g->settings.context, dropped);
    return encode_chat(g, messages, count, dropped, error);
}

hx_status hx_generate_chat(hx_generator *generator, const hx_chat_message *messages, size_t message_count,
                           const hx_generate_options *options, const hx_generation **out_result, hx_error *error) {
    HX_TRY(begin(generator, false, options, out_result, error));
    if (!generator->chat)
        return hx_fail(error, HX_BAD_ARGUMENT, "this model has no chat template: give it a plain prompt");
    HX_TRY(encode_chat(generator, messages, message_count, 0, error));
    size_t context = generator->settings.context, most_tokens = (size_t)generator->job.options.max_tokens;
    size_t room_for_reply = most_tokens ? HX_MIN(most_tokens, context / 4) : context / 4;
    if (generator->prompt.count + room_for_reply > context)
        HX_TRY(drop_oldest_turns(generator, messages, message_count, error));
    return run_job(generator, error);
}

hx_status hx_transcribe(hx_generator *generator, hx_read_samples_fn *read, void *user,
                        const hx_generate_options *options, const hx_generation **out_result, hx_error *error) {
    HX_TRY(begin(generator, true, options, out_result, error));
    generator->job.read = read;
    generator->job.read_user = user;
    hx_status status = run_job(generator, error);
    hx_generation *result = &generator->result;
    const hx_language *language = hx_find_language(&generator->settings.speech, result->language);
    result->prompt_tokens = generator->speech_prompt;
    result->prompt_token_count =
        hx_speech_prompt(&generator->settings, language, generator->job.options.translates, generator->speech_prompt);
    return status;
}
