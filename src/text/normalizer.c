#include "text/normalizer.h"

#include <utf8proc.h>

#include "text/charsmap.h"
#include "text/normal_form.h"

/* Returns false to keep a character. Or else appends its replacement, if it has one. */
typedef bool char_rule(int32_t code, hx_buffer *out);

typedef struct hx_normalizer_step {
    enum { MAP_CHARS, NORMAL_FORM, CHARSMAP, REPLACE, PREPEND, STRIP_LEFT, STRIP_RIGHT } kind;
    char_rule *rule;
    hx_normal_form form;
    hx_charsmap charsmap;
    hx_pattern pattern;
    hx_slice text; /* for REPLACE and PREPEND */
} step;

static bool give(hx_buffer *out, int32_t code) { return hx_append_char(out, code), true; }

static bool lowercase(int32_t code, hx_buffer *out) {
    if (code < 0x80) return code >= 'A' && code <= 'Z' && give(out, code | 0x20);
    if (code == 0x130) return give(out, 'i') && give(out, 0x307); /* the only lowercase that is two characters */
    return utf8proc_tolower(code) != code && give(out, utf8proc_tolower(code));
}

static bool drop_marks(int32_t code, hx_buffer *out) {
    (void)out;
    return utf8proc_category(code) >= UTF8PROC_CATEGORY_MN && utf8proc_category(code) <= UTF8PROC_CATEGORY_ME;
}

static bool drop_nonspacing_marks(int32_t code, hx_buffer *out) {
    (void)out;
    return code >= 0x80 && utf8proc_category(code) == UTF8PROC_CATEGORY_MN;
}

static bool clean_for_bert(int32_t code, hx_buffer *out) {
    if (code >= ' ' && code < 0x7F) return false;
    if (code == '\t' || code == '\n' || code == '\r') return give(out, ' ');
    bool is_control = utf8proc_category(code) >= UTF8PROC_CATEGORY_CC; /* or format, or private use */
    return is_control || code == 0xFFFD || (hx_is_space(code) && give(out, ' '));
}

/* These are BERT's ranges as the tokenizers library has them, which is not all of Unicode's ideographs. */
static bool isolate_ideographs(int32_t code, hx_buffer *out) {
    static const int32_t ranges[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < HX_COUNT(ranges) && code >= ranges[i][0]; i++)
        if (code <= ranges[i][1]) return give(out, ' ') && give(out, code) && give(out, ' ');
    return false;
}

/* SentencePiece's rules for machine translation: controls are dropped, and odd spaces become plain ones. */
static bool clean_for_nmt(int32_t code, hx_buffer *out) {
    static const int32_t spaces[] = {'\t',   '\n',   '\f',   '\r',   0x1680, 0x200B, 0x200C, 0x200D,
                                     0x200E, 0x200F, 0x2028, 0x2029, 0x2581, 0xFEFF, 0xFFFD};
    for (size_t i = 0; i < HX_COUNT(spaces); i++)
        if (code == spaces[i]) return give(out, ' ');
    return (code > 0 && code < ' ') || code == 0x7F || code == 0x8F || code == 0x9F;
}

static bool spell_bytes(int32_t code, hx_buffer *out) {
    uint8_t bytes[4];
    hx_append_byte_chars(out, (hx_slice){(const char *)bytes, (size_t)utf8proc_encode_char(code, bytes)});
    return true;
}

static const struct {
    const char *type;
    step step;
} WITHOUT_OPTIONS[] = {
    {"NFD", {NORMAL_FORM}},
    {"NFC", {NORMAL_FORM, .form = {.composes = true}}},
    {"NFKD", {NORMAL_FORM, .form = {.is_compatibility = true}}},
    {"NFKC", {NORMAL_FORM, .form = {.is_compatibility = true, .composes = true}}},
    {"Lowercase", {MAP_CHARS, lowercase}},
    {"StripAccents", {MAP_CHARS, drop_marks}},
    {"Nmt", {MAP_CHARS, clean_for_nmt}},
    {"ByteLevel", {MAP_CHARS, spell_bytes}},
};

static hx_status add(hx_normalizer *normalizer, step added, hx_error *error) {
    HX_TRY(hx_check_step_count("normalizer", normalizer->steps.count, error));
    return HX_PUSH(&normalizer->store->arena, &normalizer->steps, added) ? HX_OK : hx_fail_memory(error);
}

static hx_status add_bert(hx_normalizer *normalizer, const hx_json *spec, hx_error *error) {
    bool lowercases = hx_spec_flag(spec, "lowercase", true);
    if (hx_spec_flag(spec, "clean_text", true)) HX_TRY(add(normalizer, (step){MAP_CHARS, clean_for_bert}, error));
    if (hx_spec_flag(spec, "handle_chinese_chars", true))
        HX_TRY(add(normalizer, (step){MAP_CHARS, isolate_ideographs}, error));
    if (hx_spec_flag(spec, "strip_accents", lowercases)) {
        HX_TRY(add(normalizer, (step){NORMAL_FORM}, error));
        HX_TRY(add(normalizer, (step){MAP_CHARS, drop_nonspacing_marks}, error));
    }
    return lowercases ? add(normalizer, (step){MAP_CHARS, lowercase}, error) : HX_OK;
}

static hx_status read_step(void *user, const hx_json *spec, hx_error *error) {
    hx_normalizer *normalizer = user;
    hx_spec_store *store = normalizer->store;
    for (size_t i = 0; i < HX_COUNT(WITHOUT_OPTIONS); i++)
        if (hx_spec_is(spec, WITHOUT_OPTIONS[i].type)) return add(normalizer, WITHOUT_OPTIONS[i].step, error);
    if (hx_spec_is(spec, "BertNormalizer")) return add_bert(normalizer, spec, error);
    if (hx_spec_is(spec, "Strip")) {
        if (hx_spec_flag(spec, "strip_left", false)) HX_TRY(add(normalizer, (step){STRIP_LEFT}, error));
        return hx_spec_flag(spec, "strip_right", false) ? add(normalizer, (step){STRIP_RIGHT}, error) : HX_OK;
    }
    step added = {0};
    if (hx_spec_is(spec, "Precompiled")) {
        added.kind = CHARSMAP;
        const char *base64 = hx_json_text(hx_json_member(spec, "precompiled_charsmap"));
        HX_TRY(hx_read_charsmap(&store->arena, base64, &added.charsmap, error));
    } else if (hx_spec_is(spec, "Replace")) {
        added.kind = REPLACE;
        HX_TRY(hx_read_pattern(store, spec, &added.pattern, error));
        HX_TRY(hx_read_spec_text(store, spec, "content", &added.text, error));
    } else if (hx_spec_is(spec, "Prepend")) {
        added.kind = PREPEND;
        HX_TRY(hx_read_spec_text(store, spec, "prepend", &added.text, error));
    } else {
        return hx_refuse_step("normalizer", spec, error);
    }
    return add(normalizer, added, error);
}

hx_status hx_read_normalizer(hx_spec_store *store, const hx_json *section, hx_normalizer *out, hx_error *error) {
    *out = (hx_normalizer){store};
    return hx_read_spec_steps(section, "normalizers", read_step, out, error);
}

static hx_status map_chars(char_rule *rule, hx_edit *edit, hx_buffer *scratch, hx_error *error) {
    hx_slice text = edit->marked->text;
    hx_emptied(scratch);
    for (size_t from = 0, to = 0; from < text.size; from = to) {
        if (!rule(hx_read_char(text, &to), scratch)) continue;
        hx_edit_replace(edit, from, to, hx_buffer_slice(scratch));
        hx_emptied(scratch);
    }
    return scratch->failed ? hx_fail_memory(error) : HX_OK;
}

static hx_status apply(const step *s, hx_matcher *matcher, hx_edit *edit, hx_buffer scratch[2], hx_error *error) {
    hx_slice text = edit->marked->text;
    switch (s->kind) {
    case MAP_CHARS: return map_chars(s->rule, edit, scratch, error);
    case NORMAL_FORM: return hx_apply_normal_form(s->form, edit, scratch, error);
    case REPLACE: return hx_replace_matches(matcher, &s->pattern, s->text, edit, error);
    case CHARSMAP: hx_apply_charsmap(&s->charsmap, edit); break;
    case PREPEND: hx_edit_replace(edit, 0, 0, s->text); break;
    case STRIP_LEFT: hx_edit_replace(edit, 0, hx_skip_class(text, 0, hx_is_space), HX_SLICE("")); break;
    case STRIP_RIGHT: hx_edit_replace(edit, hx_skip_class_back(text, hx_is_space), text.size, HX_SLICE("")); break;
    }
    return HX_OK;
}

/* The steps write to the first two buffers in turn, and work in the other two. */
hx_status hx_normalize(const hx_normalizer *normalizer, hx_matcher *matcher, hx_buffer buffers[HX_NORMALIZER_BUFFERS],
                       hx_marked_text *marked, hx_error *error) {
    for (size_t i = 0; i < normalizer->steps.count && marked->text.size; i++) {
        hx_edit edit = {marked, hx_emptied(&buffers[i % 2])};
        HX_TRY(apply(&normalizer->steps.items[i], matcher, &edit, buffers + 2, error));
        HX_TRY(hx_edit_finish(&edit, error));
    }
    return HX_OK;
}
