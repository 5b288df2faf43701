/* Turns text into tokens and back, as a Hugging Face tokenizer.json describes, and renders chat templates.
 *
 * Tokenizers and chat templates are immutable and may be shared between threads. Use a detokenizer from one thread at a
 * time, and destroy it before its tokenizer. Text is UTF-8 with a size in bytes, and may hold NUL. */
#ifndef HEXCAST_TOKENIZER_H
#define HEXCAST_TOKENIZER_H

#include "hexcast/base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hx_tokenizer hx_tokenizer;
typedef struct hx_detokenizer hx_detokenizer;
typedef struct hx_chat_template hx_chat_template;

/* Reads the contents of a tokenizer.json, which may be freed afterwards. A feature that hexcast lacks is
 * HX_UNSUPPORTED, and the message names it. `host` may be NULL. */
HX_API hx_status hx_tokenizer_create(const void *json, size_t bytes, const hx_host *host, hx_tokenizer **out_tokenizer,
                                     hx_error *error);
HX_API void hx_tokenizer_destroy(hx_tokenizer *tokenizer);

/* The id of the token that is spelled so, such as "<|endoftext|>", or -1. */
HX_API int32_t hx_tokenizer_find(const hx_tokenizer *tokenizer, const char *token);

/* A part of a prompt. Only trusted text can spell a special token: in the user's text, "<|im_end|>" stays text. */
typedef struct hx_text_piece {
    const char *text;
    size_t bytes;
    bool is_trusted;
} hx_text_piece;

/* Release with hx_tokens_release, before the tokenizer is destroyed. */
typedef struct hx_tokens {
    int32_t *ids;
    size_t count;
} hx_tokens;

/* Encodes the pieces as one joined text. Bytes that are not UTF-8 become U+FFFD. `add_special_tokens` adds those that
 * the tokenizer puts around a text, such as [CLS] and [SEP]. */
HX_API hx_status hx_tokenizer_encode(const hx_tokenizer *tokenizer, const hx_text_piece *pieces, size_t piece_count,
                                     bool add_special_tokens, hx_tokens *out_tokens, hx_error *error);
HX_API void hx_tokens_release(const hx_tokenizer *tokenizer, hx_tokens *tokens);

/* A detokenizer decodes a stream of tokens. The texts that it gives are whole characters, and join to the text of all
 * the tokens. Each is terminated, may be empty, and lasts until the next call. An id that has no token gives no text.
 */
HX_API hx_status hx_detokenizer_create(const hx_tokenizer *tokenizer, bool skip_special_tokens,
                                       hx_detokenizer **out_detokenizer, hx_error *error);
HX_API hx_status hx_detokenizer_push(hx_detokenizer *detokenizer, int32_t id, const char **out_text, size_t *out_bytes,
                                     hx_error *error);
/* Gives the text that was held back, and starts a new stream. */
HX_API hx_status hx_detokenizer_finish(hx_detokenizer *detokenizer, const char **out_text, size_t *out_bytes,
                                       hx_error *error);
HX_API void hx_detokenizer_destroy(hx_detokenizer *detokenizer);

typedef enum hx_chat_role { HX_CHAT_SYSTEM = 0, HX_CHAT_USER = 1, HX_CHAT_ASSISTANT = 2 } hx_chat_role;

typedef struct hx_chat_message {
    hx_chat_role role;
    const char *text;
    size_t bytes;
} hx_chat_message;

/* Reads the JSON description that hexcast makes of a model's Jinja template. `host` may be NULL. */
HX_API hx_status hx_chat_template_create(const void *json, size_t bytes, const hx_host *host,
                                         hx_chat_template **out_template, hx_error *error);
HX_API void hx_chat_template_destroy(hx_chat_template *chat);

/* Encodes the prompt that asks for the assistant's next turn. The messages are an optional system message, and then
 * the user's and the assistant's in turn, starting and ending with the user's. No message is trusted. */
HX_API hx_status hx_tokenizer_encode_chat(const hx_tokenizer *tokenizer, const hx_chat_template *chat,
                                          const hx_chat_message *messages, size_t message_count, hx_tokens *out_tokens,
                                          hx_error *error);

#ifdef __cplusplus
}
#endif
#endif
