#include "text/tokenizer.h"

struct hx_detokenizer {
    const hx_tokenizer *tokenizer;
    bool skips_special;
    hx_decoding decoding;
};

hx_status hx_detokenizer_create(const hx_tokenizer *tokenizer, bool skip_special_tokens,
                                hx_detokenizer **out_detokenizer, hx_error *error) {
    if (!tokenizer || !out_detokenizer)
        return hx_fail(error, HX_BAD_ARGUMENT, "the tokenizer or out_detokenizer is NULL");
    hx_detokenizer *detokenizer = *out_detokenizer = hx_alloc(&tokenizer->host, 1, sizeof *detokenizer);
    if (!detokenizer) return hx_fail_memory(error);
    detokenizer->tokenizer = tokenizer;
    detokenizer->skips_special = skip_special_tokens;
    hx_decoding_init(&detokenizer->decoding, &tokenizer->decoder);
    return HX_OK;
}

/* A Unigram vocabulary may list a special token's text twice. */
static bool is_special(const hx_vocabulary *vocabulary, hx_token token) {
    int32_t namesake = hx_vocabulary_find(vocabulary, token.text);
    return token.is_special || (namesake >= 0 && vocabulary->tokens[namesake].is_special);
}

static hx_status give_text(const hx_decoding *decoding, hx_status status, const char **out_text, size_t *out_bytes) {
    *out_text = status == HX_OK ? hx_buffer_text(&decoding->out) : "";
    *out_bytes = status == HX_OK ? decoding->out.size : 0;
    return status;
}

hx_status hx_detokenizer_push(hx_detokenizer *detokenizer, int32_t id, const char **out_text, size_t *out_bytes,
                              hx_error *error) {
    const hx_vocabulary *vocabulary = &detokenizer->tokenizer->vocabulary;
    hx_decoding *decoding = &detokenizer->decoding;
    hx_token token = id >= 0 && (size_t)id < vocabulary->id_count ? vocabulary->tokens[id] : (hx_token){0};
    bool is_skipped = !token.text.data || (detokenizer->skips_special && is_special(vocabulary, token));
    hx_emptied(&decoding->out);
    return give_text(decoding, is_skipped ? HX_OK : hx_decoding_push(decoding, token.text, error), out_text, out_bytes);
}

hx_status hx_detokenizer_finish(hx_detokenizer *detokenizer, const char **out_text, size_t *out_bytes,
                                hx_error *error) {
    hx_decoding *decoding = &detokenizer->decoding;
    hx_emptied(&decoding->out);
    return give_text(decoding, hx_decoding_finish(decoding, error), out_text, out_bytes);
}

void hx_detokenizer_destroy(hx_detokenizer *detokenizer) {
    if (!detokenizer) return;
    hx_decoding_free(&detokenizer->decoding);
    hx_free(&detokenizer->tokenizer->host, detokenizer);
}
