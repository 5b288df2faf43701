/* The pre-tokenizer: the steps that split normalized text into words, and respell them for the model. Each step hands
 * its words to the next one as it finds them, so no list of words is kept. */
#ifndef HX_TEXT_PRETOKENIZER_H
#define HX_TEXT_PRETOKENIZER_H

#include "text/pattern.h"

typedef struct hx_pretokenizer {
    hx_spec_store *store;
    HX_LIST(struct hx_pretokenizer_step) steps;
} hx_pretokenizer;

/* `section` may be NULL. */
hx_status hx_read_pretokenizer(hx_spec_store *store, const hx_json *section, hx_pretokenizer *out, hx_error *error);

typedef struct hx_word_sink {
    hx_status (*take)(void *user, hx_slice word, hx_error *error); /* no word is empty */
    void *user;
    hx_matcher *matcher;
    hx_buffer *buffers; /* working memory: one for each step */
} hx_word_sink;

hx_status hx_split_words(const hx_pretokenizer *pretokenizer, hx_slice text, bool starts_input,
                         const hx_word_sink *sink, hx_error *error);

#endif
