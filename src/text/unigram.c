/* SentencePiece's Unigram model. Each token has a score, and the Viterbi algorithm finds the tokens of highest total.
 */
#include <math.h>

#include "text/model_kinds.h"

/* An unknown character scores this much below the worst token. */
#define UNKNOWN_PENALTY 10.0

/* The best tokens for the start of a word, up to some byte. */
typedef struct path {
    double score;
    size_t last_size; /* of the last token; 0 until there is a path */
    size_t next_end;  /* once the best path is known: where the token that starts here ends */
    int32_t last_id;
} path;

static void offer(path *paths, size_t from, size_t size, int32_t id, double score) {
    path *end = &paths[from + size];
    score += paths[from].score;
    if (!end->last_size || score > end->score) *end = (path){score, size, .last_id = id};
}

static void find_paths(const hx_token_model *model, hx_slice word, path *paths) {
    memset(paths, 0, (word.size + 1) * sizeof *paths);
    for (size_t at = 0, char_size; at < word.size; at += char_size) {
        char_size = hx_char_after(word, at) - at;
        bool is_known = false;
        for (hx_trie_walk walk = {0}; hx_trie_next(&model->table, hx_slice_from(word, at), &walk);) {
            offer(paths, at, walk.size, walk.id, model->scores[walk.id]);
            is_known |= walk.size == char_size;
        }
        if (!is_known) offer(paths, at, char_size, model->unknown_id, model->unknown_score);
    }
    for (size_t end = word.size; end > 0; end -= paths[end].last_size) paths[end - paths[end].last_size].next_end = end;
}

/* A run of unknown characters becomes its bytes, or one unknown token. */
static hx_status append_unknown(const hx_token_model *model, hx_slice text, hx_model_work *work, hx_error *error) {
    if (!hx_can_fall_back(model, text)) return hx_append_unknown(model, text, work, error);
    for (size_t i = 0; i < text.size; i++) hx_append_id(work, model->byte_ids[(uint8_t)text.data[i]]);
    return HX_OK;
}

static hx_status encode_word(const hx_token_model *model, hx_slice word, hx_model_work *work, hx_error *error) {
    path *paths = hx_model_scratch(work, word.size + 1, sizeof *paths);
    if (!paths) return hx_fail_memory(error);
    find_paths(model, word, paths);
    for (size_t from = 0, to; from < word.size; from = to) {
        to = paths[from].next_end;
        if (paths[to].last_id != model->unknown_id) {
            hx_append_id(work, paths[to].last_id);
            continue;
        }
        while (to < word.size && paths[paths[to].next_end].last_id == model->unknown_id) to = paths[to].next_end;
        HX_TRY(append_unknown(model, hx_slice_between(word, from, to), work, error));
    }
    return HX_OK;
}

/* Reads a score as the tokenizers library does: its digits are rounded to a double, and then divided by a power of ten.
 * That can be one bit off the nearest double, and that bit decides between two orders of the same tokens. */
static double read_score(const hx_json *score) {
    enum { MOST_DIGITS = 19 }; /* that always fit in 64 bits */
    if (!hx_json_is(score, HX_JSON_REAL)) return hx_json_real(score);
    const char *text = score->spelling + (*score->spelling == '-');
    size_t length = strlen(text);
    if (length > MOST_DIGITS + 1 || strspn(text, "0123456789.") != length) return score->real;
    uint64_t digits = 0;
    double divisor = 1;
    for (bool is_fraction = false; *text; text++) {
        if (is_fraction) divisor *= 10;
        if (*text == '.')
            is_fraction = true;
        else
            digits = digits * 10 + (uint64_t)(*text - '0');
    }
    return copysign((double)digits / divisor, score->real);
}

hx_status hx_read_unigram(hx_arena *arena, const hx_json *spec, hx_token_model *model, hx_error *error) {
    const hx_json *vocab = hx_json_member(spec, "vocab"), *unknown = hx_json_member(spec, "unk_id");
    size_t count = hx_json_length(vocab);
    if (!count || (unknown && (uint64_t)hx_json_int(unknown) >= count))
        return hx_fail(error, HX_BAD_FILE, "the Unigram model has no list of tokens, or its unk_id is not among them");
    model->encode = encode_word;
    model->unknown_id = unknown ? (int32_t)hx_json_int(unknown) : -1;
    model->scores = HX_NEW(arena, double, count);
    if (!model->scores || !hx_pair_table_reserve(&model->table, 3 * count)) return hx_fail_memory(error);
    double least = INFINITY;
    for (int32_t id = 0; id < (int32_t)count; id++) {
        model->scores[id] = read_score(hx_json_item(hx_json_item(vocab, (size_t)id), 1));
        least = fmin(least, model->scores[id]);
        hx_slice text = model->vocabulary->tokens[id].text;
        if (hx_vocabulary_find_ordinary(model->vocabulary, text) == id && !hx_trie_add(&model->table, 0, text, id))
            return hx_fail_memory(error);
    }
    model->unknown_score = least - UNKNOWN_PENALTY;
    return HX_OK;
}
