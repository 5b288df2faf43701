/* Byte pair encoding. A word starts as one symbol for each character. Then, again and again, the adjacent pair of
 * lowest rank is merged, the leftmost first. A heap of pairs keeps that at n log n for a word of any length. */
#include "text/model_kinds.h"

#define NONE UINT32_MAX

/* A node of a linked list. */
typedef struct symbol {
    int32_t id;
    uint32_t previous, next;
    uint32_t rank; /* of the pair that it starts, or 0 if that pair does not merge */
    int32_t merged_id;
} symbol;

typedef struct word_state {
    const hx_token_model *model;
    symbol *symbols;
    uint32_t count;
    uint64_t *heap; /* each entry is a pair's rank, and below it the place of its first symbol */
    size_t heap_size;
} word_state;

static void push(word_state *w, uint64_t pair) {
    size_t at = w->heap_size++;
    for (; at && w->heap[(at - 1) / 2] > pair; at = (at - 1) / 2) w->heap[at] = w->heap[(at - 1) / 2];
    w->heap[at] = pair;
}

static uint64_t pop(word_state *w) {
    uint64_t least = w->heap[0], last = w->heap[--w->heap_size];
    size_t at = 0;
    for (size_t child = 1; child < w->heap_size; at = child, child = 2 * at + 1) {
        child += child + 1 < w->heap_size && w->heap[child + 1] < w->heap[child];
        if (last <= w->heap[child]) break;
        w->heap[at] = w->heap[child];
    }
    w->heap[at] = last;
    return least;
}

static void note_pair(word_state *w, uint32_t place) {
    symbol *first = &w->symbols[place];
    first->rank = 0;
    if (first->next == w->count) return;
    const hx_pair_entry *merge =
        hx_pair_slot(&w->model->table, (uint32_t)first->id, (uint32_t)w->symbols[first->next].id);
    first->rank = merge->number, first->merged_id = merge->id;
    if (first->rank) push(w, (uint64_t)first->rank << 32 | place);
}

static void merge_all(word_state *w) {
    for (uint32_t place = 0; place < w->count; place++) note_pair(w, place);
    while (w->heap_size) {
        uint64_t pair = pop(w);
        uint32_t place = (uint32_t)pair;
        symbol *first = &w->symbols[place];
        if (first->rank != pair >> 32) continue; /* one of its symbols has been merged since */
        symbol *second = &w->symbols[first->next];
        first->id = first->merged_id, first->next = second->next;
        second->rank = 0;
        if (first->next < w->count) w->symbols[first->next].previous = place;
        if (first->previous != NONE) note_pair(w, first->previous);
        note_pair(w, place);
    }
}

static void add_symbol(word_state *w, int32_t id) {
    w->symbols[w->count] = (symbol){id, w->count - 1, w->count + 1};
    w->count++;
}

/* A character's text, with the prefix or suffix that its place in the word calls for. */
static hx_slice spell(const hx_token_model *model, hx_slice word, size_t from, size_t to, hx_buffer *buffer) {
    hx_slice text = hx_slice_between(word, from, to);
    if (!model->prefix.size && !model->suffix.size) return text;
    hx_emptied(buffer);
    if (from > 0) hx_append_slice(buffer, model->prefix);
    hx_append_slice(buffer, text);
    if (to == word.size) hx_append_slice(buffer, model->suffix);
    return hx_buffer_slice(buffer);
}

/* As in the tokenizers library, an unknown token waits for the next known character, and a model without an unknown
 * token drops what it cannot spell. */
static void add_characters(word_state *w, hx_slice word, hx_buffer *buffer) {
    const hx_token_model *model = w->model;
    bool is_tabled = !model->prefix.size && !model->suffix.size, owes_unknown = false;
    for (size_t from = 0, to = 0; from < word.size; from = to) {
        int32_t code = hx_read_char(word, &to);
        hx_slice text = spell(model, word, from, to, buffer);
        int32_t id = is_tabled && code < HX_TABLED_CHARS ? model->char_ids[code]
                                                         : hx_vocabulary_find_ordinary(model->vocabulary, text);
        if (id < 0 && hx_can_fall_back(model, text)) {
            for (size_t i = 0; i < text.size; i++) add_symbol(w, model->byte_ids[(uint8_t)text.data[i]]);
            continue;
        }
        if (owes_unknown && (id >= 0 || !model->fuses_unknown)) add_symbol(w, model->unknown_id);
        if (id >= 0) add_symbol(w, id);
        owes_unknown = id < 0 && model->unknown_id >= 0;
    }
    if (owes_unknown) add_symbol(w, model->unknown_id);
}

static hx_status encode_word(const hx_token_model *model, hx_slice word, hx_model_work *work, hx_error *error) {
    int32_t whole = model->prefers_whole_words ? hx_vocabulary_find_ordinary(model->vocabulary, word) : -1;
    if (whole >= 0) return hx_append_id(work, whole), HX_OK;
    uint64_t most_symbols = word.size;
    if (model->has_byte_fallback) most_symbols += (uint64_t)word.size * model->prefix.size + model->suffix.size;
    if (most_symbols >= NONE) return hx_fail(error, HX_BAD_INPUT, "the text has a word of over 4 GB");
    /* The heap starts with under one pair for each symbol, and each merge takes one pair and adds up to two. */
    uint64_t *heap = hx_model_scratch(work, (size_t)most_symbols, 2 * sizeof *heap + sizeof(symbol));
    if (!heap) return hx_fail_memory(error);
    word_state w = {model, (symbol *)(heap + 2 * most_symbols), .heap = heap};
    add_characters(&w, word, &work->text);
    merge_all(&w);
    for (uint32_t place = 0; place < w.count; place = w.symbols[place].next) hx_append_id(work, w.symbols[place].id);
    return work->text.failed ? hx_fail_memory(error) : HX_OK;
}

/* Puts a merge's two texts in `pair`, and returns where the second starts. A merge is "a b" or ["a", "b"]. */
static size_t read_pair(const hx_json *merge, hx_buffer *pair) {
    bool is_list = hx_json_is(merge, HX_JSON_ARRAY);
    hx_append_spec_text(hx_emptied(pair), hx_json_text(is_list ? hx_json_item(merge, 0) : merge));
    const char *space = is_list ? NULL : memchr(hx_buffer_text(pair), ' ', pair->size);
    size_t middle = space ? (size_t)(space - pair->data) : pair->size;
    if (space) memmove(pair->data + middle, space + 1, pair->size-- - middle);
    hx_append_spec_text(pair, hx_json_text(hx_json_item(merge, 1)));
    return middle;
}

static hx_status read_merge(hx_token_model *model, const hx_json *merges, size_t index, hx_buffer *pair,
                            hx_error *error) {
    const hx_vocabulary *vocabulary = model->vocabulary;
    size_t middle = read_pair(hx_json_item(merges, index), pair);
    if (pair->failed) return hx_fail_memory(error);
    hx_slice second = hx_slice_from(hx_buffer_slice(pair), middle);
    int32_t left = hx_vocabulary_find(vocabulary, (hx_slice){pair->data, middle});
    int32_t right = hx_vocabulary_find(vocabulary, second);
    bool is_pair = left >= 0 && right >= 0 && hx_starts_with(second, model->prefix);
    if (is_pair && model->prefix.size) {
        memmove(pair->data + middle, second.data + model->prefix.size, second.size - model->prefix.size);
        pair->size -= model->prefix.size;
    }
    int32_t merged = hx_vocabulary_find_ordinary(vocabulary, hx_buffer_slice(pair));
    if (!is_pair || (merged < 0 && hx_vocabulary_find(vocabulary, hx_buffer_slice(pair)) < 0))
        return hx_fail(error, HX_BAD_FILE, "merge %zu has a token that is not in the vocab", index);
    if (merged >= 0)
        *hx_pair_slot(&model->table, (uint32_t)left, (uint32_t)right) =
            (hx_pair_entry){(uint32_t)left, (uint32_t)right, (uint32_t)index + 1, merged};
    return HX_OK;
}

hx_status hx_read_bpe(hx_arena *arena, const hx_json *spec, hx_token_model *model, hx_error *error) {
    if (hx_json_real(hx_json_member(spec, "dropout")) != 0)
        return hx_fail(error, HX_UNSUPPORTED, "BPE with dropout is not supported: set \"dropout\" to null");
    model->encode = encode_word;
    model->fuses_unknown = hx_spec_flag(spec, "fuse_unk", false);
    model->prefers_whole_words = hx_spec_flag(spec, "ignore_merges", false);
    const hx_json *merges = hx_json_member(spec, "merges");
    if (!hx_json_is(merges, HX_JSON_ARRAY)) return hx_fail(error, HX_BAD_FILE, "the BPE model has no list of merges");
    if (!hx_pair_table_reserve(&model->table, merges->count)) return hx_fail_memory(error);

    hx_buffer text = {.host = arena->host};
    for (int32_t code = 0; code < HX_TABLED_CHARS; code++) {
        hx_append_char(hx_emptied(&text), code);
        model->char_ids[code] = hx_vocabulary_find_ordinary(model->vocabulary, hx_buffer_slice(&text));
    }
    hx_status status = text.failed ? hx_fail_memory(error) : HX_OK;
    for (size_t i = 0; status == HX_OK && i < merges->count; i++) status = read_merge(model, merges, i, &text, error);
    hx_buffer_free(&text);
    return status;
}
