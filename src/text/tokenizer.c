/* Reads a tokenizer.json. */
#include "text/tokenizer.h"

#include "text/model_kinds.h"

/* Old files do not give the model's type, so its members tell. */
static hx_status read_model(hx_tokenizer *t, const hx_json *spec, hx_error *error) {
    bool has_type = hx_json_member(spec, "type");
    HX_TRY(hx_read_token_model(&t->store, spec, &t->vocabulary, &t->model, error));
    if (has_type ? hx_spec_is(spec, "BPE") : hx_json_member(spec, "merges") != NULL)
        return hx_read_bpe(&t->store.arena, spec, &t->model, error);
    if (has_type ? hx_spec_is(spec, "Unigram") : hx_json_is(hx_json_member(spec, "vocab"), HX_JSON_ARRAY))
        return hx_read_unigram(&t->store.arena, spec, &t->model, error);
    if (has_type ? hx_spec_is(spec, "WordPiece") : hx_json_member(spec, "max_input_chars_per_word") != NULL)
        return hx_read_wordpiece(spec, &t->model, error);
    if (has_type && !hx_spec_is(spec, "WordLevel")) return hx_refuse_step("model", spec, error);
    hx_read_word_level(&t->model);
    return HX_OK;
}

/* The file's ids are not used, since the tokenizers library too numbers added tokens in their order. */
static hx_status add_to_vocabulary(hx_tokenizer *t, const hx_json *spec, hx_error *error) {
    hx_slice text;
    HX_TRY(hx_read_spec_text(&t->store, spec, "content", &text, error));
    if (text.size)
        t->vocabulary.tokens[hx_vocabulary_add(&t->vocabulary, text)] =
            (hx_token){text, hx_spec_flag(spec, "special", false), hx_spec_flag(spec, "single_word", false),
                       hx_spec_flag(spec, "lstrip", false), hx_spec_flag(spec, "rstrip", false)};
    return HX_OK;
}

static hx_status normalize_token(hx_tokenizer *t, hx_slice *text, hx_error *error) {
    hx_matcher matcher = {&t->host};
    hx_buffer buffers[HX_NORMALIZER_BUFFERS] = {{&t->host}, {&t->host}, {&t->host}, {&t->host}};
    hx_marked_text marked = {*text};
    hx_status status = hx_normalize(&t->normalizer, &matcher, buffers, &marked, error);
    if (status == HX_OK) {
        *text = (hx_slice){hx_arena_text(&t->store.arena, marked.text.data, marked.text.size), marked.text.size};
        if (!text->data) status = hx_fail_memory(error);
    }
    for (size_t i = 0; i < HX_COUNT(buffers); i++) hx_buffer_free(&buffers[i]);
    hx_matcher_free(&matcher);
    return status;
}

/* This follows the reading of the model, because it changes the text of a token that is normalized. */
static hx_status add_to_trie(hx_tokenizer *t, const hx_json *spec, hx_error *error) {
    hx_slice text;
    HX_TRY(hx_read_spec_text(&t->store, spec, "content", &text, error));
    if (!text.size) return HX_OK;
    int32_t id = hx_vocabulary_find(&t->vocabulary, text);
    hx_added_kind kind = hx_spec_flag(spec, "normalized", false) ? HX_ADDED_NORMALIZED : HX_ADDED_RAW;
    if (kind == HX_ADDED_NORMALIZED) HX_TRY(normalize_token(t, &text, error));
    t->vocabulary.tokens[id].text = text;
    t->starts_added[kind][(uint8_t)text.data[0]] = true;
    return hx_trie_add(&t->added, kind, text, id) ? HX_OK : hx_fail_memory(error);
}

static hx_status add_around(hx_tokenizer *t, hx_id_list *side, const hx_json *id, hx_error *error) {
    if (!hx_json_is(id, HX_JSON_INT) || id->integer < 0 || id->integer > INT32_MAX)
        return hx_fail(error, HX_BAD_FILE, "the post-processor has a token without a valid id");
    return HX_PUSH(&t->store.arena, side, (int32_t)id->integer) ? HX_OK : hx_fail_memory(error);
}

static hx_status add_template_item(hx_tokenizer *t, const hx_json *spec, size_t index, hx_id_list *side,
                                   hx_error *error) {
    const hx_json *item = hx_json_member(hx_json_item(hx_json_member(spec, "single"), index), "SpecialToken");
    const hx_json *token =
        hx_json_member(hx_json_member(spec, "special_tokens"), hx_json_text(hx_json_member(item, "id")));
    const hx_json *ids = hx_json_member(token, "ids");
    if (!item || !ids)
        return hx_fail(error, HX_UNSUPPORTED,
                       "the post-processor's template must hold the text once, and its own tokens");
    for (size_t i = 0, count = hx_json_length(ids); i < count; i++)
        HX_TRY(add_around(t, side, hx_json_item(ids, side == &t->before ? count - 1 - i : i), error));
    return HX_OK;
}

static hx_status read_template(hx_tokenizer *t, const hx_json *spec, hx_error *error) {
    const hx_json *items = hx_json_member(spec, "single");
    size_t count = hx_json_length(items), text_place = 0;
    while (text_place < count && !hx_json_member(hx_json_item(items, text_place), "Sequence")) text_place++;
    if (text_place == count) return hx_fail(error, HX_UNSUPPORTED, "the post-processor's template leaves out the text");
    for (size_t i = text_place; i-- > 0;) HX_TRY(add_template_item(t, spec, i, &t->before, error));
    for (size_t i = text_place + 1; i < count; i++) HX_TRY(add_template_item(t, spec, i, &t->after, error));
    return HX_OK;
}

static hx_status read_post_processor(void *user, const hx_json *spec, hx_error *error) {
    hx_tokenizer *t = user;
    if (hx_spec_is(spec, "ByteLevel")) return HX_OK; /* it changes only offsets */
    if (hx_spec_is(spec, "TemplateProcessing")) return read_template(t, spec, error);
    if (!hx_spec_is(spec, "BertProcessing") && !hx_spec_is(spec, "RobertaProcessing"))
        return hx_refuse_step("post-processor", spec, error);
    HX_TRY(add_around(t, &t->before, hx_json_item(hx_json_member(spec, "cls"), 1), error));
    return add_around(t, &t->after, hx_json_item(hx_json_member(spec, "sep"), 1), error);
}

static hx_status read_tokenizer(hx_tokenizer *t, const hx_json *root, hx_error *error) {
    const hx_json *model = hx_json_member(root, "model"), *added = hx_json_member(root, "added_tokens");
    size_t added_count = hx_json_length(added);
    HX_TRY(hx_check_spec_flags(model, error));
    for (size_t i = 0; i < added_count; i++) HX_TRY(hx_check_spec_flags(hx_json_item(added, i), error));
    HX_TRY(hx_read_vocabulary(&t->store.arena, hx_json_member(model, "vocab"), added_count, &t->vocabulary, error));
    HX_TRY(hx_read_normalizer(&t->store, hx_json_member(root, "normalizer"), &t->normalizer, error));
    HX_TRY(hx_read_pretokenizer(&t->store, hx_json_member(root, "pre_tokenizer"), &t->pretokenizer, error));
    HX_TRY(hx_read_spec_steps(hx_json_member(root, "post_processor"), "processors", read_post_processor, t, error));
    HX_TRY(hx_read_text_decoder(&t->store, hx_json_member(root, "decoder"), &t->decoder, error));
    for (size_t i = 0; i < added_count; i++) HX_TRY(add_to_vocabulary(t, hx_json_item(added, i), error));
    HX_TRY(read_model(t, model, error));
    for (size_t i = 0; i < added_count; i++) HX_TRY(add_to_trie(t, hx_json_item(added, i), error));
    return HX_OK;
}

hx_status hx_tokenizer_create(const void *json, size_t bytes, const hx_host *host, hx_tokenizer **out_tokenizer,
                              hx_error *error) {
    if (!json || !out_tokenizer) return hx_fail(error, HX_BAD_ARGUMENT, "the JSON or out_tokenizer is NULL");
    *out_tokenizer = NULL;
    hx_host copy;
    HX_TRY(hx_host_copy(&copy, host, error));
    hx_tokenizer *t = hx_alloc(&copy, 1, sizeof *t);
    if (!t) return hx_fail_memory(error);
    *t = (hx_tokenizer){copy, .store.arena.host = &t->host, .added = {&t->host}};

    hx_arena tree = {.host = &t->host};
    const hx_json *root;
    hx_status status = hx_parse_spec(&tree, json, bytes, &root, error);
    if (status == HX_OK) status = read_tokenizer(t, root, error);
    hx_arena_free(&tree);
    if (status == HX_OK) return *out_tokenizer = t, HX_OK;
    hx_tokenizer_destroy(t);
    hx_error_prefix(error, "tokenizer.json");
    return status;
}

void hx_tokenizer_destroy(hx_tokenizer *tokenizer) {
    if (!tokenizer) return;
    hx_host host = tokenizer->host;
    hx_pair_table_free(&tokenizer->added);
    hx_pair_table_free(&tokenizer->model.table);
    hx_free_regexes(&tokenizer->store);
    hx_arena_free(&tokenizer->store.arena);
    hx_free(&host, tokenizer);
}

int32_t hx_tokenizer_find(const hx_tokenizer *tokenizer, const char *token) {
    return hx_vocabulary_find(&tokenizer->vocabulary, (hx_slice){token, strlen(token)});
}
