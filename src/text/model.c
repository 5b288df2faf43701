#include "text/model.h"

#include <stdio.h>

#include "base/number.h"

hx_status hx_read_token_model(hx_spec_store *store, const hx_json *spec, const hx_vocabulary *vocabulary,
                              hx_token_model *out, hx_error *error) {
    *out = (hx_token_model){.vocabulary = vocabulary,
                            .table = {store->arena.host},
                            .has_byte_fallback = hx_spec_flag(spec, "byte_fallback", false)};
    hx_slice unknown;
    HX_TRY(hx_read_spec_text(store, spec, "unk_token", &unknown, error));
    out->unknown_id = unknown.size ? hx_vocabulary_find(vocabulary, unknown) : -1;
    for (size_t byte = 0; byte < HX_COUNT(out->byte_ids); byte++) {
        char name[8];
        hx_slice text = {name, (size_t)snprintf(name, sizeof name, "<0x%02zX>", byte)};
        out->byte_ids[byte] = hx_vocabulary_find(vocabulary, text);
    }
    HX_TRY(hx_read_spec_text(store, spec, "continuing_subword_prefix", &out->prefix, error));
    return hx_read_spec_text(store, spec, "end_of_word_suffix", &out->suffix, error);
}

hx_status hx_append_unknown(const hx_token_model *model, hx_slice text, hx_model_work *work, hx_error *error) {
    if (model->unknown_id < 0)
        return hx_fail(error, HX_BAD_INPUT, "the tokenizer has no token for \"%.*s\", and none for unknown text",
                       (int)HX_MIN(text.size, 200), text.data);
    hx_append_id(work, model->unknown_id);
    return HX_OK;
}

bool hx_can_fall_back(const hx_token_model *model, hx_slice text) {
    for (size_t i = 0; model->has_byte_fallback && i < text.size; i++)
        if (model->byte_ids[(uint8_t)text.data[i]] < 0) return false;
    return model->has_byte_fallback;
}

void *hx_model_scratch(hx_model_work *work, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return NULL;
    if (bytes <= work->scratch_bytes) return work->scratch;
    hx_free(work->ids.host, work->scratch);
    bytes = HX_MAX(bytes, 4096);
    work->scratch = hx_alloc(work->ids.host, 1, bytes);
    work->scratch_bytes = work->scratch ? bytes : 0;
    return work->scratch;
}
