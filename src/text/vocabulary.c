#include "text/vocabulary.h"

#include "base/number.h"

/* Ids may have gaps, but no more than this many are unused. */
enum { MOST_UNUSED_IDS = 1 << 20 };

typedef struct hx_spelling {
    const char *text; /* NULL in a free slot */
    uint32_t size : 31;
    uint32_t is_only_added : 1; /* the model lacks it */
    int32_t id;
} spelling;

static spelling *slot_for(const hx_vocabulary *vocabulary, hx_slice text) {
    size_t slot = (size_t)((hx_hash(text.data, text.size, 0) >> 32) * vocabulary->capacity >> 32);
    for (;; slot = slot + 1 < vocabulary->capacity ? slot + 1 : 0) {
        spelling *entry = &vocabulary->spellings[slot];
        if (!entry->text || (entry->size == text.size && memcmp(entry->text, text.data, text.size) == 0)) return entry;
    }
}

static void put(hx_vocabulary *vocabulary, hx_slice text, int32_t id, bool is_only_added) {
    *slot_for(vocabulary, text) = (spelling){text.data, (uint32_t)text.size, is_only_added, id};
    vocabulary->tokens[id].text = text;
}

/* Unigram lists [text, score] in the order of the ids, and the other models map texts to ids. */
static const char *text_of(const hx_json *vocab, size_t index) {
    if (vocab->kind == HX_JSON_OBJECT) return vocab->items[index].key;
    const hx_json *text = hx_json_item(&vocab->items[index], 0);
    return hx_json_is(text, HX_JSON_TEXT) ? text->text : NULL;
}

static int64_t id_of(const hx_json *vocab, size_t index) {
    if (vocab->kind == HX_JSON_ARRAY) return (int64_t)index;
    return hx_json_is(&vocab->items[index], HX_JSON_INT) ? vocab->items[index].integer : -1;
}

hx_status hx_read_vocabulary(hx_arena *arena, const hx_json *vocab, size_t added_count, hx_vocabulary *out,
                             hx_error *error) {
    if (!hx_json_is(vocab, HX_JSON_OBJECT) && !hx_json_is(vocab, HX_JSON_ARRAY))
        return hx_fail(error, HX_BAD_FILE, "the file is not a tokenizer.json: it has no model with a vocab");
    *out = (hx_vocabulary){.id_count = vocab->count + added_count, .next_id = (int32_t)vocab->count};
    out->capacity = 2 * out->id_count + 1;
    size_t text_bytes = 0;
    for (size_t i = 0; i < vocab->count; i++) {
        int64_t id = id_of(vocab, i);
        if (!text_of(vocab, i) || id < 0 || id >= (int64_t)vocab->count + MOST_UNUSED_IDS)
            return hx_fail(error, HX_BAD_FILE, "entry %zu of the vocab has no text, or an id that is out of range", i);
        out->id_count = HX_MAX(out->id_count, (size_t)id + 1);
        text_bytes += strlen(text_of(vocab, i));
    }
    out->tokens = HX_NEW(arena, hx_token, out->id_count);
    out->spellings = HX_NEW(arena, spelling, out->capacity);
    char *texts = HX_NEW(arena, char, text_bytes);
    if (!out->tokens || !out->spellings || !texts) return hx_fail_memory(error);

    hx_buffer text = {.host = arena->host};
    for (size_t i = 0; i < vocab->count; i++, texts += text.size) {
        hx_append_spec_text(hx_emptied(&text), text_of(vocab, i));
        put(out, (hx_slice){memcpy(texts, hx_buffer_text(&text), text.size), text.size}, (int32_t)id_of(vocab, i),
            false);
    }
    bool failed = text.failed;
    hx_buffer_free(&text);
    return failed ? hx_fail_memory(error) : HX_OK;
}

int32_t hx_vocabulary_add(hx_vocabulary *vocabulary, hx_slice text) {
    int32_t id = hx_vocabulary_find(vocabulary, text);
    if (id < 0) put(vocabulary, text, id = vocabulary->next_id++, true);
    return id;
}

int32_t hx_vocabulary_find(const hx_vocabulary *vocabulary, hx_slice text) {
    const spelling *entry = slot_for(vocabulary, text);
    return entry->text ? entry->id : -1;
}

int32_t hx_vocabulary_find_ordinary(const hx_vocabulary *vocabulary, hx_slice text) {
    const spelling *entry = slot_for(vocabulary, text);
    if (!entry->text || entry->is_only_added || !text.size) return -1;
    return vocabulary->tokens[entry->id].is_special && hx_char_after(text, 0) < text.size ? -1 : entry->id;
}
