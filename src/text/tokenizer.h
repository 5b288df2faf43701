/* The inside of a tokenizer. Text passes through its parts in this order:
 *
 *     added tokens -> normalizer -> normalized added tokens -> pre-tokenizer -> model -> post-processor
 *
 * Each part gives the same result as its namesake in Hugging Face's tokenizers library. */
#ifndef HX_TEXT_TOKENIZER_H
#define HX_TEXT_TOKENIZER_H

#include "hexcast/tokenizer.h"
#include "text/decoder.h"
#include "text/model.h"
#include "text/normalizer.h"
#include "text/pretokenizer.h"

/* An added token is searched for in the text as it was given, or after normalizing. These are the roots of their trie.
 */
typedef enum hx_added_kind { HX_ADDED_RAW, HX_ADDED_NORMALIZED } hx_added_kind;

typedef HX_LIST(int32_t) hx_id_list;

struct hx_tokenizer {
    hx_host host;
    hx_spec_store store;
    hx_vocabulary vocabulary;
    hx_pair_table added;
    bool starts_added[HX_TRIE_ROOTS][256]; /* whether an added token of that kind starts with that byte */
    hx_normalizer normalizer;
    hx_pretokenizer pretokenizer;
    hx_token_model model;
    hx_id_list before, after; /* what the post-processor puts around a text, each from the text outwards */
    hx_text_decoder decoder;
};

#endif
