#include "text/spec.h"

#include "formats/utf8.h"

hx_status hx_parse_spec(hx_arena *arena, const void *json, size_t bytes, const hx_json **out_root, hx_error *error) {
    hx_slice text = hx_slice_from((hx_slice){json, bytes}, hx_byte_order_mark_length(json, bytes));
    if (!hx_is_utf8(text)) return hx_fail(error, HX_BAD_FILE, "the file is not JSON in UTF-8");
    return hx_json_parse_with_nul(arena, text.data, text.size, out_root, error);
}

void hx_append_spec_text(hx_buffer *buffer, const char *text) {
    for (const char *nul; (nul = strstr(text, HX_JSON_NUL)); text = nul + strlen(HX_JSON_NUL)) {
        hx_buffer_append(buffer, text, (size_t)(nul - text));
        hx_buffer_append(buffer, "", 1);
    }
    hx_buffer_append(buffer, text, strlen(text));
}

hx_status hx_read_spec_text(hx_spec_store *store, const hx_json *object, const char *key, hx_slice *out,
                            hx_error *error) {
    const hx_json *member = hx_json_member(object, key);
    if (member && !hx_json_is(member, HX_JSON_TEXT)) return hx_fail(error, HX_BAD_FILE, "\"%s\" is not a string", key);
    hx_buffer text = {.host = store->arena.host};
    hx_append_spec_text(&text, hx_json_text(member));
    *out = (hx_slice){text.failed ? NULL : hx_arena_text(&store->arena, text.data, text.size), text.size};
    hx_buffer_free(&text);
    return out->data ? HX_OK : hx_fail_memory(error);
}

hx_status hx_read_spec_char(hx_spec_store *store, const hx_json *object, const char *key, hx_slice *out,
                            hx_error *error) {
    HX_TRY(hx_read_spec_text(store, object, key, out, error));
    if (out->size && hx_char_after(*out, 0) == out->size) return HX_OK;
    return hx_fail(error, HX_BAD_FILE, "\"%s\" is not one character", key);
}

hx_status hx_check_spec_flags(const hx_json *object, hx_error *error) {
    static const char *const flags[] = {
        "add_prefix_space", "byte_fallback",     "clean_text", "cleanup",   "fuse_unk",      "handle_chinese_chars",
        "ignore_merges",    "individual_digits", "invert",     "lowercase", "lstrip",        "normalized",
        "rstrip",           "single_word",       "special",    "split",     "strip_accents", "strip_left",
        "strip_right",      "use_regex"};
    for (size_t i = 0; i < HX_COUNT(flags); i++) {
        const hx_json *member = hx_json_member(object, flags[i]);
        if (member && member->kind != HX_JSON_BOOL && member->kind != HX_JSON_INT)
            return hx_fail(error, HX_BAD_FILE, "\"%s\" must be true or false, without quotes", flags[i]);
    }
    return HX_OK;
}

bool hx_spec_flag(const hx_json *object, const char *key, bool if_missing) {
    const hx_json *member = hx_json_member(object, key);
    return member ? hx_json_int(member) != 0 : if_missing;
}

hx_status hx_read_spec_steps(const hx_json *section, const char *key, hx_step_reader *read_step, void *user,
                             hx_error *error) {
    if (!section) return HX_OK;
    HX_TRY(hx_check_spec_flags(section, error));
    if (!hx_spec_is(section, "Sequence")) return read_step(user, section, error);
    const hx_json *steps = hx_json_member(section, key);
    if (!hx_json_is(steps, HX_JSON_ARRAY)) return hx_fail(error, HX_BAD_FILE, "a Sequence has no list of %s", key);
    for (size_t i = 0; i < steps->count; i++)
        HX_TRY(hx_read_spec_steps(hx_json_item(steps, i), key, read_step, user, error));
    return HX_OK;
}

hx_status hx_refuse_step(const char *section, const hx_json *step, hx_error *error) {
    const char *type = hx_json_text(hx_json_member(step, "type"));
    if (!*type) return hx_fail(error, HX_BAD_FILE, "the %s has no type", section);
    return hx_fail(error, HX_UNSUPPORTED, "the %s %s is not supported", section, type);
}

hx_status hx_check_step_count(const char *section, size_t count, hx_error *error) {
    if (count < HX_MAX_TEXT_STEPS) return HX_OK;
    return hx_fail(error, HX_UNSUPPORTED, "the %s has over %d steps", section, HX_MAX_TEXT_STEPS);
}
