/* Encodes text. The pieces are joined, since tokens may span them, and marks record which bytes are the user's. A
 * special token is recognized only where it touches none of those bytes. */
#include "base/number.h"
#include "text/tokenizer.h"

typedef struct encoding {
    const hx_tokenizer *tokenizer;
    hx_matcher matcher;
    hx_model_work work;
    hx_buffer joined, repaired, marks, part_marks;
    hx_buffer for_normalizer[HX_NORMALIZER_BUFFERS], for_pretokenizer[HX_MAX_TEXT_STEPS];
} encoding;

/* A pass over a text, in search of one kind of added tokens. */
typedef struct scan {
    const hx_marked_text *marked;
    hx_added_kind kind;
    size_t done;                  /* the text before this is encoded */
    size_t match_run, part_run;   /* the first of the user's runs that a later match, or a later part, can touch */
    size_t end_of_trailing_space; /* of the last token that took white space on its right */
} scan;

static hx_status encode_marked(encoding *e, const hx_marked_text *marked, hx_added_kind kind, hx_error *error);

static hx_status take_word(void *user, hx_slice word, hx_error *error) {
    encoding *e = user;
    return e->tokenizer->model.encode(&e->tokenizer->model, word, &e->work, error);
}

/* Moves `*run`, the index of a mark, to the first of the user's runs that ends after `offset`. */
static void skip_runs(const hx_marked_text *marked, size_t *run, size_t offset) {
    while (*run < marked->mark_count && marked->marks[*run + 1] <= offset) *run += 2;
}

/* Encodes the text up to `end`, which holds no added token of the scan's kind. */
static hx_status encode_part(encoding *e, scan *s, size_t end, hx_error *error) {
    const hx_marked_text *whole = s->marked;
    if (end <= s->done) return HX_OK;
    hx_marked_text part = {hx_slice_between(whole->text, s->done, end),
                           .starts_input = whole->starts_input && s->done == 0};
    if (s->kind == HX_ADDED_NORMALIZED) {
        hx_word_sink sink = {take_word, e, &e->matcher, e->for_pretokenizer};
        return hx_split_words(&e->tokenizer->pretokenizer, part.text, part.starts_input, &sink, error);
    }
    hx_emptied(&e->part_marks);
    skip_runs(whole, &s->part_run, s->done);
    for (size_t run = s->part_run; run < whole->mark_count && whole->marks[run] < end; run += 2) {
        size_t marks[] = {HX_MAX(whole->marks[run], s->done) - s->done, HX_MIN(whole->marks[run + 1], end) - s->done};
        hx_buffer_append(&e->part_marks, marks, sizeof marks);
    }
    if (e->part_marks.failed) return hx_fail_memory(error);
    part.marks = (void *)e->part_marks.data, part.mark_count = e->part_marks.size / sizeof *part.marks;
    HX_TRY(hx_normalize(&e->tokenizer->normalizer, &e->matcher, e->for_normalizer, &part, error));
    return encode_marked(e, &part, HX_ADDED_NORMALIZED, error);
}

/* The longest added token that may start at `at`. Its size is 0 if there is none. */
static hx_trie_walk find_added(const hx_tokenizer *t, scan *s, size_t at) {
    const hx_marked_text *marked = s->marked;
    skip_runs(marked, &s->match_run, at);
    size_t trusted_end = s->match_run < marked->mark_count ? marked->marks[s->match_run] : marked->text.size;
    hx_trie_walk longest = {0};
    for (hx_trie_walk walk = {s->kind}; hx_trie_next(&t->added, hx_slice_from(marked->text, at), &walk);)
        if (!t->vocabulary.tokens[walk.id].is_special || at + walk.size <= trusted_end) longest = walk;
    return longest;
}

static bool touches_word(hx_slice text, size_t from, size_t to) {
    size_t before = from ? hx_char_before(text, from) : 0;
    return (from && hx_is_word_char(hx_read_char(text, &before))) ||
           (to < text.size && hx_is_word_char(hx_read_char(text, &to)));
}

static hx_status take_added(encoding *e, scan *s, int32_t id, size_t from, size_t to, hx_error *error) {
    const hx_token *token = &e->tokenizer->vocabulary.tokens[id];
    hx_slice text = s->marked->text;
    if (token->is_whole_word && touches_word(text, from, to)) return HX_OK;
    if (token->strips_left && from > s->done)
        from = s->done + hx_skip_class_back(hx_slice_between(text, s->done, from), hx_is_space);
    if (token->strips_right)
        to = s->end_of_trailing_space = hx_skip_class(text, HX_MAX(to, s->end_of_trailing_space), hx_is_space);
    HX_TRY(encode_part(e, s, from, error));
    hx_append_id(&e->work, id);
    s->done = to;
    return HX_OK;
}

static hx_status encode_marked(encoding *e, const hx_marked_text *marked, hx_added_kind kind, hx_error *error) {
    const bool *starts_added = e->tokenizer->starts_added[kind];
    scan s = {marked, kind};
    for (size_t at = 0; at < marked->text.size; at++) {
        if (!starts_added[(uint8_t)marked->text.data[at]]) continue;
        hx_trie_walk match = find_added(e->tokenizer, &s, at);
        if (!match.size) continue;
        HX_TRY(take_added(e, &s, match.id, at, at + match.size, error));
        at += match.size - 1;
    }
    return encode_part(e, &s, marked->text.size, error);
}

static hx_status join(encoding *e, const hx_text_piece *pieces, size_t count, hx_marked_text *out, hx_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (!pieces[i].text && pieces[i].bytes) return hx_fail(error, HX_BAD_ARGUMENT, "piece %zu has NULL text", i);
        size_t marks[] = {e->joined.size, e->joined.size + pieces[i].bytes};
        if (!pieces[i].is_trusted && pieces[i].bytes) hx_buffer_append(&e->marks, marks, sizeof marks);
        hx_buffer_append(&e->joined, pieces[i].text, pieces[i].bytes);
    }
    if (e->joined.failed || e->marks.failed) return hx_fail_memory(error);
    *out = (hx_marked_text){hx_buffer_slice(&e->joined), (void *)e->marks.data, e->marks.size / sizeof(size_t), true};
    hx_edit edit = {out, &e->repaired};
    hx_edit_repair(&edit);
    return edit.done ? hx_edit_finish(&edit, error) : HX_OK;
}

static hx_status encode(encoding *e, const hx_text_piece *pieces, size_t count, bool add_special_tokens,
                        hx_error *error) {
    const hx_tokenizer *t = e->tokenizer;
    hx_marked_text marked;
    HX_TRY(join(e, pieces, count, &marked, error));
    for (size_t i = t->before.count; add_special_tokens && i-- > 0;) hx_append_id(&e->work, t->before.items[i]);
    HX_TRY(encode_marked(e, &marked, HX_ADDED_RAW, error));
    for (size_t i = 0; add_special_tokens && i < t->after.count; i++) hx_append_id(&e->work, t->after.items[i]);
    return e->work.ids.failed ? hx_fail_memory(error) : HX_OK;
}

hx_status hx_tokenizer_encode(const hx_tokenizer *tokenizer, const hx_text_piece *pieces, size_t piece_count,
                              bool add_special_tokens, hx_tokens *out_tokens, hx_error *error) {
    if (!tokenizer || !out_tokens || (!pieces && piece_count))
        return hx_fail(error, HX_BAD_ARGUMENT, "the tokenizer, the pieces or out_tokens is NULL");
    const hx_host *host = &tokenizer->host;
    encoding e = {tokenizer, {host}, {{host}, {host}}, {host}, {host}, {host}, {host}};
    for (size_t i = 0; i < HX_COUNT(e.for_normalizer); i++) e.for_normalizer[i].host = host;
    for (size_t i = 0; i < tokenizer->pretokenizer.steps.count; i++) e.for_pretokenizer[i].host = host;

    hx_status status = encode(&e, pieces, piece_count, add_special_tokens, error);
    if (status != HX_OK) hx_buffer_free(&e.work.ids);
    *out_tokens = (hx_tokens){(void *)e.work.ids.data, e.work.ids.size / sizeof(int32_t)};

    hx_buffer *buffers[] = {&e.work.text, &e.joined, &e.repaired, &e.marks, &e.part_marks};
    for (size_t i = 0; i < HX_COUNT(buffers); i++) hx_buffer_free(buffers[i]);
    for (size_t i = 0; i < HX_COUNT(e.for_normalizer); i++) hx_buffer_free(&e.for_normalizer[i]);
    for (size_t i = 0; i < tokenizer->pretokenizer.steps.count; i++) hx_buffer_free(&e.for_pretokenizer[i]);
    hx_free(host, e.work.scratch);
    hx_matcher_free(&e.matcher);
    return status;
}

void hx_tokens_release(const hx_tokenizer *tokenizer, hx_tokens *tokens) {
    if (!tokenizer || !tokens) return;
    hx_free(&tokenizer->host, tokens->ids);
    *tokens = (hx_tokens){0};
}
