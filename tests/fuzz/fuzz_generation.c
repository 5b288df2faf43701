/* A program's generation settings, and a few steps of choosing tokens by them. */
#include "generate/speech.h"
#include "support/fuzz.h"

enum { VOCABULARY = 300, STEPS = 6 };

static void choose_tokens(hx_arena *arena, const hx_generation_settings *settings, const hx_generate_options *options) {
    hx_sampler sampler;
    if (hx_sampler_init(&sampler, arena, VOCABULARY, NULL) != HX_OK) return;
    hx_sampler_seed(&sampler, 1);
    int32_t tokens[HX_MOST_SPEECH_PROMPT + STEPS];
    const hx_language *language = hx_find_language(&settings->speech, options->language);
    size_t count = hx_speech_prompt(settings, language, options->translates, tokens);
    hx_token_sequence sequence = {{tokens, count}, count, count + STEPS, {tokens, count}};
    for (; sequence.tokens.count < sequence.max_length; sequence.tokens.count++) {
        float logits[VOCABULARY], scratch[HX_COUNT(tokens)];
        for (int i = 0; i < VOCABULARY; i++) logits[i] = (float)(i * 7 % 19 - 9);
        hx_constrain_logits(settings, options->repetition_penalty, &sequence, scratch,
                            (hx_logit_row){logits, VOCABULARY});
        hx_error error = {0};
        int32_t *token = &tokens[sequence.tokens.count];
        if (!fuzz_succeeded(hx_sample(&sampler, options, logits, token, &error), &error)) return;
        fuzz_require(*token >= 0 && *token < VOCABULARY, "a token is outside the vocabulary");
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    hx_arena arena = {.host = fuzz_begin(16 << 20)};
    hx_module module = {.attachments = {&(hx_attachment){HX_GENERATION_ATTACHMENT, data, size}, 1}};
    hx_generation_settings settings;
    hx_generate_options options;
    hx_error error = {0};
    if (fuzz_succeeded(hx_read_generation_settings(&arena, &module, &settings, &error), &error) &&
        fuzz_succeeded(hx_resolve_generate_options(&settings, NULL, &options, &error), &error))
        choose_tokens(&arena, &settings, &options);
    hx_arena_free(&arena);
    fuzz_end();
    return 0;
}
