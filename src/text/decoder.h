/* The decoder: the steps that turn the texts of tokens back into text. Each step hands a token to the next one as soon
 * as no later token can change it. */
#ifndef HX_TEXT_DECODER_H
#define HX_TEXT_DECODER_H

#include "text/pattern.h"

typedef struct hx_text_decoder {
    hx_spec_store *store;
    HX_LIST(struct hx_decoder_step) steps;
    bool is_fused; /* a step so far has joined all tokens into one */
} hx_text_decoder;

/* Without a `section`, tokens are joined by spaces. */
hx_status hx_read_text_decoder(hx_spec_store *store, const hx_json *section, hx_text_decoder *out, hx_error *error);

typedef struct hx_decoding {
    const hx_text_decoder *decoder;
    hx_matcher matcher;
    hx_buffer out; /* the caller empties it */
    struct hx_decoding_step {
        hx_buffer result, held;
        int64_t count; /* of the tokens so far; for Strip, of the characters stripped */
    } steps[HX_MAX_TEXT_STEPS];
} hx_decoding;

void hx_decoding_init(hx_decoding *decoding, const hx_text_decoder *decoder);
hx_status hx_decoding_push(hx_decoding *decoding, hx_slice token, hx_error *error);
/* Appends whatever the steps hold back, and makes them ready for a new text. */
hx_status hx_decoding_finish(hx_decoding *decoding, hx_error *error);
void hx_decoding_free(hx_decoding *decoding);

#endif
