/* A model's generation config, which from_pretrained attaches to the program as JSON, under transformers' names. */
#ifndef HX_GENERATE_SETTINGS_H
#define HX_GENERATE_SETTINGS_H

#include "hexcast/generate.h"
#include "ir/module.h"

#define HX_GENERATION_ATTACHMENT "generation"
#define HX_TOKENIZER_ATTACHMENT "tokenizer"
#define HX_CHAT_ATTACHMENT "chat_template"

enum { HX_NO_TOKEN = -1 };

typedef struct hx_token_list {
    const int32_t *ids;
    size_t count;
} hx_token_list;

typedef struct hx_language {
    const char *code; /* "en" */
    int32_t token;
} hx_language;

typedef struct hx_speech_settings {
    int sample_rate; /* 0 for a model that reads text */
    const hx_language *languages;
    size_t language_count; /* 0 for a model that knows only English */
    int32_t transcribe_token, translate_token, no_timestamps_token;
} hx_speech_settings;

/* A count that is 0, or a token that is HX_NO_TOKEN, is not set. */
typedef struct hx_generation_settings {
    size_t context;
    hx_generate_options defaults;
    int32_t start_token; /* the decoder's first token if there is an encoder, and otherwise that of an empty prompt */
    hx_token_list stop_tokens;
    bool cleans_up_spaces;

    size_t max_length, min_length; /* these count the prompt too */
    size_t min_new_tokens;
    size_t no_repeat_ngram, no_source_ngram; /* no run of this many tokens may repeat the text, or the source */
    int32_t forced_first, forced_last;
    hx_token_list suppressed, suppressed_at_start;
    const hx_token_list *bad_words;
    size_t bad_word_count;

    hx_speech_settings speech;
} hx_generation_settings;

/* Everything is allocated in `arena`. */
hx_status hx_read_generation_settings(hx_arena *arena, const hx_module *module, hx_generation_settings *out,
                                      hx_error *error);

/* Checks a caller's options, and fills in those that are zero from the model's defaults. */
hx_status hx_resolve_generate_options(const hx_generation_settings *settings, const hx_generate_options *given,
                                      hx_generate_options *out, hx_error *error);

/* NULL if the model lacks the language, or `code` is NULL. */
const hx_language *hx_find_language(const hx_speech_settings *speech, const char *code);

bool hx_has_token(hx_token_list list, int32_t id);

#endif
