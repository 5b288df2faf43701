/* The tokens of a tokenizer, by id and by text. */
#ifndef HX_TEXT_VOCABULARY_H
#define HX_TEXT_VOCABULARY_H

#include "text/spec.h"

typedef struct hx_token {
    hx_slice text; /* what the decoder gets; `data` is NULL if no token has this id */
    /* Only added tokens have these set. */
    bool is_special;
    bool is_whole_word;             /* it is not found inside a word */
    bool strips_left, strips_right; /* it takes the white space beside it */
} hx_token;

typedef struct hx_vocabulary {
    hx_token *tokens;
    size_t id_count;
    struct hx_spelling *spellings; /* a hash table by text */
    size_t capacity;
    int32_t next_id; /* for an added token that the model lacks */
} hx_vocabulary;

/* Reads the model's "vocab", and leaves room for `added_count` more tokens. */
hx_status hx_read_vocabulary(hx_arena *arena, const hx_json *vocab, size_t added_count, hx_vocabulary *out,
                             hx_error *error);
/* Returns the id of an added token, which is new unless the model has that text. The text is not copied. */
int32_t hx_vocabulary_add(hx_vocabulary *vocabulary, hx_slice text);

/* The id of any token, or -1. */
int32_t hx_vocabulary_find(const hx_vocabulary *vocabulary, hx_slice text);
/* The id of a token that the model may make of ordinary text, or -1. That is any of the model's own but a special one
 * of several characters. If the model could spell those, so could a user. */
int32_t hx_vocabulary_find_ordinary(const hx_vocabulary *vocabulary, hx_slice text);

#endif
