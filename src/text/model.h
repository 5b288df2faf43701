/* The model, which turns one word into tokens. bpe.c, unigram.c and wordpiece.c each hold one kind. */
#ifndef HX_TEXT_MODEL_H
#define HX_TEXT_MODEL_H

#include "text/pair_table.h"
#include "text/vocabulary.h"

typedef struct hx_token_model hx_token_model;

/* One thread's result and working memory. */
typedef struct hx_model_work {
    hx_buffer ids; /* of int32_t */
    hx_buffer text;
    void *scratch;
    size_t scratch_bytes;
} hx_model_work;

/* Appends the ids of a word, which is not empty. */
typedef hx_status hx_word_encoder(const hx_token_model *model, hx_slice word, hx_model_work *work, hx_error *error);

enum { HX_TABLED_CHARS = 0x180 }; /* enough for the characters that spell bytes */

struct hx_token_model {
    hx_word_encoder *encode;
    const hx_vocabulary *vocabulary;
    hx_pair_table table; /* BPE's merges, or a trie of the tokens */
    int32_t unknown_id;  /* or -1 */
    bool has_byte_fallback;
    int32_t byte_ids[256];   /* of the tokens "<0x00>" to "<0xFF>", or -1 */
    hx_slice prefix, suffix; /* mark a token that continues a word, and one that ends a word */
    /* BPE */
    bool fuses_unknown, prefers_whole_words;
    int32_t char_ids[HX_TABLED_CHARS];
    /* Unigram */
    double *scores, unknown_score;
    /* WordPiece */
    int64_t longest_word;
};

/* Reads the members that several kinds have. The vocabulary must hold the added tokens already. */
hx_status hx_read_token_model(hx_spec_store *store, const hx_json *spec, const hx_vocabulary *vocabulary,
                              hx_token_model *out, hx_error *error);

static inline void hx_append_id(hx_model_work *work, int32_t id) { hx_buffer_append(&work->ids, &id, sizeof id); }
/* Appends the unknown token for this text, or fails if the model has none. */
hx_status hx_append_unknown(const hx_token_model *model, hx_slice text, hx_model_work *work, hx_error *error);
/* Whether byte fallback has a token for every byte of the text. */
bool hx_can_fall_back(const hx_token_model *model, hx_slice text);
/* Memory that lasts until the next call, or NULL when there is none. */
void *hx_model_scratch(hx_model_work *work, size_t count, size_t size);

#endif
