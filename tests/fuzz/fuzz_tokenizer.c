/* A tokenizer.json, and a text to encode and decode with it. */
#include "hexcast/tokenizer.h"
#include "support/text.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return fuzz_mutate_part(data, size, capacity, seed);
}

/* Every third token is replaced by a byte of the text, since a model may write tokens in any order. */
static void decode(const hx_tokenizer *tokenizer, hx_tokens tokens, hx_slice text) {
    hx_error error = {0};
    hx_detokenizer *detokenizer;
    if (!fuzz_succeeded(hx_detokenizer_create(tokenizer, text.size % 2, &detokenizer, &error), &error)) return;
    for (size_t i = 0; i <= tokens.count; i++) {
        hx_slice out;
        int32_t id = i % 3 == 2 && i < text.size ? text.data[i] % 32 : i < tokens.count ? tokens.ids[i] : 0;
        hx_status status = i < tokens.count ? hx_detokenizer_push(detokenizer, id, &out.data, &out.size, &error)
                                            : hx_detokenizer_finish(detokenizer, &out.data, &out.size, &error);
        if (!fuzz_succeeded(status, &error)) break;
        fuzz_require(hx_is_utf8(out) && !out.data[out.size], "the text is not whole characters, or not terminated");
    }
    hx_detokenizer_destroy(detokenizer);
}

static void encode(const hx_tokenizer *tokenizer, hx_slice text) {
    enum { PIECES = 4 };
    hx_text_piece pieces[PIECES];
    for (size_t i = 0; i < PIECES; i++) {
        hx_slice piece = hx_slice_between(text, text.size * i / PIECES, text.size * (i + 1) / PIECES);
        pieces[i] = (hx_text_piece){piece.data, piece.size, text.size >> i & 1};
    }
    hx_error error = {0};
    hx_tokens tokens;
    if (!fuzz_succeeded(hx_tokenizer_encode(tokenizer, pieces, PIECES, true, &tokens, &error), &error)) return;
    for (size_t i = 0; i < tokens.count; i++) fuzz_require(tokens.ids[i] >= 0, "a token's id is negative");
    decode(tokenizer, tokens, text);
    hx_tokens_release(tokenizer, &tokens);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const hx_host *host = fuzz_begin(4 << 20);
    hx_slice json = fuzz_json_part(data, size);
    hx_error error = {0};
    hx_tokenizer *tokenizer = NULL;
    if (fuzz_succeeded(hx_tokenizer_create(json.data, json.size, host, &tokenizer, &error), &error))
        encode(tokenizer, fuzz_text_part(data, size));
    hx_tokenizer_destroy(tokenizer);
    fuzz_end();
    return 0;
}
