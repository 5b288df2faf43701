/* BERT's WordPiece, which takes the longest token at each place, and WordLevel, which has one token for each word. */
#include "text/model_kinds.h"

enum { STARTS_WORD, CONTINUES_WORD }; /* the trie's roots */

static bool is_too_long(const hx_token_model *model, hx_slice word) {
    int64_t length = 0;
    for (size_t at = 0; at < word.size; at = hx_char_after(word, at)) length++;
    return length > model->longest_word;
}

static bool append_pieces(const hx_token_model *model, hx_slice word, hx_model_work *work) {
    for (uint32_t root = STARTS_WORD; word.size; root = CONTINUES_WORD) {
        hx_trie_walk longest = {0};
        for (hx_trie_walk walk = {root}; hx_trie_next(&model->table, word, &walk);) longest = walk;
        if (!longest.size) return false;
        hx_append_id(work, longest.id);
        word = hx_slice_from(word, longest.size);
    }
    return true;
}

static hx_status encode_pieces(const hx_token_model *model, hx_slice word, hx_model_work *work, hx_error *error) {
    size_t before = work->ids.size;
    if (!is_too_long(model, word) && append_pieces(model, word, work)) return HX_OK;
    work->ids.size = before;
    return hx_append_unknown(model, word, work, error);
}

static hx_status encode_whole(const hx_token_model *model, hx_slice word, hx_model_work *work, hx_error *error) {
    int32_t id = hx_vocabulary_find_ordinary(model->vocabulary, word);
    if (id < 0) return hx_append_unknown(model, word, work, error);
    hx_append_id(work, id);
    return HX_OK;
}

void hx_read_word_level(hx_token_model *model) { model->encode = encode_whole; }

hx_status hx_read_wordpiece(const hx_json *spec, hx_token_model *model, hx_error *error) {
    const hx_json *longest_word = hx_json_member(spec, "max_input_chars_per_word");
    if (!hx_json_is(longest_word, HX_JSON_INT) || longest_word->integer < 0)
        return hx_fail(error, HX_BAD_FILE, "the WordPiece model's max_input_chars_per_word is not a whole number");
    model->encode = encode_pieces;
    model->longest_word = longest_word->integer;
    for (int32_t id = 0; id < (int32_t)model->vocabulary->id_count; id++) {
        hx_slice text = model->vocabulary->tokens[id].text;
        if (!text.data || hx_vocabulary_find_ordinary(model->vocabulary, text) != id) continue;
        if (!hx_trie_add(&model->table, STARTS_WORD, text, id) ||
            (hx_starts_with(text, model->prefix) &&
             !hx_trie_add(&model->table, CONTINUES_WORD, hx_slice_from(text, model->prefix.size), id)))
            return hx_fail_memory(error);
    }
    return HX_OK;
}
