#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/number.h"
#include "text/regex_syntax.h"

/* A search may take this many of PCRE2's steps, which stops an expression that backtracks without end. */
enum { LEAST_STEPS = 100000, STEPS_PER_BYTE = 100 };

static void *allocate(size_t bytes, void *host) { return hx_alloc(host, 1, bytes); }
static void release(void *memory, void *host) { hx_free(host, memory); }

static hx_status fail_in_pcre2(int code, hx_status status, const char *what, hx_error *error) {
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED) return hx_fail_memory(error);
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(code, reason, sizeof reason);
    return hx_fail(error, status, "the regular expression %s: %s", what, (const char *)reason);
}

static pcre2_code *compile(const hx_host *host, hx_slice regex, int *out_code) {
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, (void *)host);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    pcre2_code *compiled = NULL;
    PCRE2_SIZE offset;
    *out_code = PCRE2_ERROR_NOMEMORY;
    if (context && pcre2_set_newline(context, PCRE2_NEWLINE_LF) == 0)
        compiled =
            pcre2_compile((PCRE2_SPTR)regex.data, regex.size,
                          PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE, out_code, &offset, context);
    /* Where machine code cannot be made, PCRE2 interprets the expression. */
    if (compiled) (void)pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE);
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    return compiled;
}

hx_status hx_compile_regex(hx_spec_store *store, hx_slice source, hx_pattern *out, hx_error *error) {
    hx_buffer translated = {.host = store->arena.host};
    hx_status status = hx_translate_regex(source, &translated, error);
    int code;
    pcre2_code *regex = status == HX_OK ? compile(store->arena.host, hx_buffer_slice(&translated), &code) : NULL;
    hx_buffer_free(&translated);
    HX_TRY(status);
    if (!regex) return fail_in_pcre2(code, HX_UNSUPPORTED, source.data, error);
    *out = (hx_pattern){.regex = regex};
    if (HX_PUSH(&store->arena, &store->regexes, regex)) return HX_OK;
    pcre2_code_free(regex);
    return hx_fail_memory(error);
}

hx_status hx_read_pattern(hx_spec_store *store, const hx_json *step, hx_pattern *out, hx_error *error) {
    const hx_json *pattern = hx_json_member(step, "pattern");
    bool is_regex = hx_json_member(pattern, "Regex");
    *out = (hx_pattern){0};
    HX_TRY(hx_read_spec_text(store, pattern, is_regex ? "Regex" : "String", &out->string, error));
    if (!out->string.size) return hx_fail(error, HX_UNSUPPORTED, "an empty pattern is not supported");
    return is_regex ? hx_compile_regex(store, out->string, out, error) : HX_OK;
}

void hx_free_regexes(hx_spec_store *store) {
    while (store->regexes.count) pcre2_code_free(store->regexes.items[--store->regexes.count]);
}

void hx_matcher_free(hx_matcher *matcher) {
    pcre2_match_data_free(matcher->match_data);
    pcre2_match_context_free(matcher->match_context);
    *matcher = (hx_matcher){matcher->host};
}

static bool prepare(hx_matcher *matcher) {
    if (matcher->match_data && matcher->match_context) return true;
    hx_matcher_free(matcher);
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, (void *)matcher->host);
    if (!memory) return false;
    matcher->match_data = pcre2_match_data_create(1, memory);
    matcher->match_context = pcre2_match_context_create(memory);
    pcre2_general_context_free(memory);
    return matcher->match_data && matcher->match_context;
}

static hx_status find_regex(hx_search *search, hx_error *error) {
    hx_matcher *matcher = search->matcher;
    hx_slice text = search->text;
    if (!prepare(matcher)) return hx_fail_memory(error);
    uint64_t most_steps = LEAST_STEPS + (uint64_t)STEPS_PER_BYTE * text.size;
    pcre2_set_match_limit(matcher->match_context, (uint32_t)HX_MIN(most_steps, UINT32_MAX));
    /* An empty match does not count where the last match ended. */
    uint32_t options = PCRE2_NO_UTF_CHECK | (search->is_found ? PCRE2_NOTEMPTY_ATSTART : 0);
    int result = pcre2_match(search->pattern->regex, (PCRE2_SPTR)text.data, text.size, search->to, options,
                             matcher->match_data, matcher->match_context);
    search->is_found = result >= 0;
    if (result == PCRE2_ERROR_NOMATCH) return HX_OK;
    if (result < 0) return fail_in_pcre2(result, HX_BAD_INPUT, "of the tokenizer fails on this text", error);
    const PCRE2_SIZE *match = pcre2_get_ovector_pointer(matcher->match_data);
    search->from = match[0], search->to = match[1];
    return HX_OK;
}

static bool find_string(hx_search *search, hx_slice string) {
    hx_slice rest = hx_slice_from(search->text, search->to);
    const char *match = string.size ? memmem(rest.data, rest.size, string.data, string.size) : NULL;
    if (!match) return false;
    search->from = (size_t)(match - search->text.data);
    search->to = search->from + string.size;
    return true;
}

static bool find_char(hx_search *search, hx_char_class *is_member) {
    while (search->to < search->text.size) {
        search->from = search->to;
        if (is_member(hx_read_char(search->text, &search->to))) return true;
    }
    return false;
}

hx_status hx_search_next(hx_search *search, hx_error *error) {
    const hx_pattern *pattern = search->pattern;
    if (search->text.size == 0)
        search->is_found = false;
    else if (pattern->regex)
        return find_regex(search, error);
    else
        search->is_found =
            pattern->char_class ? find_char(search, pattern->char_class) : find_string(search, pattern->string);
    return HX_OK;
}

hx_status hx_replace_matches(hx_matcher *matcher, const hx_pattern *pattern, hx_slice replacement, hx_edit *edit,
                             hx_error *error) {
    for (hx_search search = {matcher, pattern, edit->marked->text};;) {
        HX_TRY(hx_search_next(&search, error));
        if (!search.is_found) return HX_OK;
        /* The tokenizers library traces a replacement back to the last character that it replaces. */
        if (search.from == 0 && search.to > hx_char_after(search.text, 0)) edit->marked->starts_input = false;
        hx_edit_replace(edit, search.from, search.to, replacement);
    }
}
