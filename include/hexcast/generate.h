/* Generates text with a language or speech model that `hexcast from-pretrained` has compiled. Part of the text library.
 *
 *     hx_generator_create(session, &generator, &error);
 *     hx_generate(generator, prompt, strlen(prompt), NULL, &result, &error);
 *     puts(result->text);
 *
 * A generator runs a session, and remembers which tokens are in its KV cache. So a prompt that extends an earlier one,
 * as each turn of a chat does, costs only its new tokens. Use a generator from one thread at a time, and destroy it
 * before its session. Option structs follow the rules in runtime.h. */
#ifndef HEXCAST_GENERATE_H
#define HEXCAST_GENERATE_H

#include "hexcast/runtime.h"
#include "hexcast/tokenizer.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hx_generator hx_generator;

HX_API hx_status hx_generator_create(hx_session *session, hx_generator **out_generator, hx_error *error);
HX_API void hx_generator_destroy(hx_generator *generator);
/* Empties the cache. Call it after anything else has run the session or set its state. */
HX_API void hx_generator_reset(hx_generator *generator);
/* The samples in a second that hx_transcribe takes, or 0 if the model reads text. */
HX_API int hx_generator_sample_rate(const hx_generator *generator);

/* A member that is zero takes its value from the model's generation config. */
typedef struct hx_generate_options {
    size_t size;
    int max_tokens;     /* if the model sets no limit either, only a stop token or a full context ends the text */
    int top_k;          /* -1: no limit */
    double temperature; /* -1: always the most likely token */
    double top_p;       /* up to 1, which is no limit */
    double min_p;       /* the least probability, as a share of the greatest; -1: no limit */
    double repetition_penalty; /* 1: none */
    int seed;                  /* the same seed gives the same text; 0: a new seed for each call */
    bool translates;           /* speech: write English, whatever the language spoken */
    const char *language;      /* speech: a code such as "de"; NULL: detect it */

    /* Called after each token with the text that it completes, which may be empty and is not terminated. Returning
     * false cancels. So does the `progress` callback of the program's hx_host, which is also called between the chunks
     * of a long prompt. */
    bool (*on_text)(void *user, const char *text, size_t bytes);
    void *user;
} hx_generate_options;

typedef enum hx_stop {
    HX_STOP_END = 0, /* the model ended its text */
    HX_STOP_MAX_TOKENS = 1,
    HX_STOP_CONTEXT_FULL = 2, /* a warning is logged too */
    HX_STOP_CANCELLED = 3
} hx_stop;

HX_API const char *hx_stop_name(hx_stop stop); /* such as "context_full" */

/* Owned by the generator, and valid until its next call. Later releases may add members. */
typedef struct hx_generation {
    const char *text; /* UTF-8 and terminated, without the prompt or special tokens. It may hold control characters */
    size_t text_bytes;
    const int32_t *tokens, *prompt_tokens;
    size_t token_count, prompt_token_count;
    hx_stop stop;
    const char *language;    /* speech: the language that was given or detected, or NULL */
    size_t dropped_messages; /* chat: how many of the oldest messages were left out, to fit the context */

    size_t prefilled, decoded; /* the prompt's tokens that were not yet in the cache, and the steps after them */
    double prefill_ms, decode_ms;
} hx_generation;

/* Continues a text, or with an encoder-decoder, answers it. Special tokens that are spelled in the text stay text. A
 * prompt longer than the context is HX_BAD_INPUT. After HX_CANCELLED, `*out_result` holds the text so far. */
HX_API hx_status hx_generate(hx_generator *generator, const char *prompt, size_t bytes,
                             const hx_generate_options *options, const hx_generation **out_result, hx_error *error);

/* Writes the assistant's next message, by the model's chat template. Pass the whole conversation each time, in the
 * order that hx_tokenizer_encode_chat takes. If it leaves too little room for a reply, its oldest turns are left out,
 * with a warning. The system message is always kept. */
HX_API hx_status hx_generate_chat(hx_generator *generator, const hx_chat_message *messages, size_t message_count,
                                  const hx_generate_options *options, const hx_generation **out_result,
                                  hx_error *error);

/* Gives a recording's next `capacity` samples, in mono from -1 to 1. `*out_count` is less than that only at the end. */
typedef hx_status hx_read_samples_fn(void *user, float *samples, size_t capacity, size_t *out_count, hx_error *error);

/* Transcribes a recording of any length. It holds only one window of the recording in memory. */
HX_API hx_status hx_transcribe(hx_generator *generator, hx_read_samples_fn *read, void *user,
                               const hx_generate_options *options, const hx_generation **out_result, hx_error *error);

#ifdef __cplusplus
}
#endif
#endif
