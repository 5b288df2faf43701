#include "text/regex_syntax.h"

/* The members of \s, \S and \w, to go between brackets. PCRE2's own \s includes U+180E, and its \w lacks marks. */
#define SPACES "\\t-\\r\\x20\\x85\\xA0\\x{1680}\\x{2000}-\\x{200A}\\x{2028}\\x{2029}\\x{202F}\\x{205F}\\x{3000}"
#define NOT_SPACES "\\S\\x{180E}"
#define WORD                                                                                                    \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24B6}-\\x{24E9}\\x{1F130}-\\x{1F149}\\x{1F150}-\\x{1F169}\\x{1F170}-" \
    "\\x{1F189}"
/* Outside brackets, Oniguruma's \w also has Latin-1's superscripts and fractions. */
#define BARE_WORD WORD "\\xB2\\xB3\\xB9\\xBC-\\xBE"

static const struct {
    char letter;
    const char *bare, *in_brackets; /* NULL if it is not supported there */
} ESCAPES[] = {
    {'s', "[" SPACES "]", SPACES},
    {'S', "[^" SPACES "]", NOT_SPACES},
    {'w', "[" BARE_WORD "]", WORD},
    {'W', "[^" BARE_WORD "]", NULL},
    {'b', "(?(?<=[" BARE_WORD "])(?![" BARE_WORD "])|(?=[" BARE_WORD "]))", NULL},
    {'v', "\\x0B", "\\x0B"},
};

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }
static size_t span_of_digits(const char *text) { return strspn(text, "0123456789"); }

/* Each of the next three functions translates the construct that starts `text`. It returns the construct's length, or 0
 * if it is not supported. */

static size_t translate_escape(const char *text, bool in_brackets, hx_buffer *out) {
    char letter = text[1];
    for (size_t i = 0; i < HX_COUNT(ESCAPES); i++) {
        const char *meaning = in_brackets ? ESCAPES[i].in_brackets : ESCAPES[i].bare;
        if (ESCAPES[i].letter != letter || !meaning) continue;
        hx_buffer_printf(out, "%s", meaning);
        return 2;
    }
    if (letter == 'u' && strspn(text + 2, "0123456789abcdefABCDEF") >= 4) {
        hx_buffer_printf(out, "\\x{%.4s}", text + 2);
        return 6;
    }
    size_t length = 2;
    if (is_one_of(letter, "pPx") && text[2] == '{' && strchr(text, '}'))
        length = (size_t)(strchr(text, '}') - text) + 1;
    else if (letter == 'x' ? !is_one_of(text[2], "01234567")
                           : !is_one_of(letter, "tnrfaedDAzZ !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"))
        return 0;
    /* To PCRE2, \p{Han} also matches punctuation that Han shares with other scripts, and \p{sc:Han} does not. */
    bool is_script = letter != 'x' && length > strlen("\\p{Lu}");
    hx_buffer_append(out, text, is_script ? 3 : length);
    if (is_script) hx_buffer_printf(out, "sc:%.*s", (int)length - 3, text + 3);
    return length;
}

/* A set inside a set adds its members, so its brackets are dropped. */
static size_t translate_in_brackets(const char *text, int *depth, hx_buffer *out) {
    if (*text == '[' ? is_one_of(text[1], "^:]") : *text == '&' && text[1] == '&') return 0;
    *depth += (*text == '[') - (*text == ']');
    if (*depth == 0 || !is_one_of(*text, "[]")) hx_buffer_append(out, text, 1);
    return 1;
}

static size_t translate_bare(const char *text, int *depth, hx_buffer *out) {
    size_t length = 1;
    if (*text == '(' && text[1] == '*') return 0;
    if (*text == '(' && text[1] == '?') {
        bool is_lookbehind = text[2] == '<' && is_one_of(text[3], "=!");
        if (!is_one_of(text[2], ":=!>") && !is_lookbehind && strncmp(text + 2, "i:", 2) != 0) return 0;
    } else if (*text == '{') {
        /* Oniguruma reads {,n} as {0,n}, {n}? as optional, and {n,m}+ as a repeat of a repeat. */
        const char *end = text + 1 + span_of_digits(text + 1);
        bool is_range = *end == ',';
        if (is_range) end += 1 + span_of_digits(end + 1);
        if (*end == '}' && (text[1] == ',' || end[1] == '+' || (end[1] == '?' && !is_range))) return 0;
    } else if (*text == '[') {
        length += text[1] == '^';
        if (text[length] == ']') return 0;
        *depth = 1;
    }
    hx_buffer_append(out, text, length);
    return length;
}

hx_status hx_translate_regex(hx_slice regex, hx_buffer *out, hx_error *error) {
    int depth = 0; /* of brackets */
    for (size_t at = 0, length; at < regex.size; at += length) {
        const char *text = regex.data + at;
        length = *text == '\\' ? translate_escape(text, depth > 0, out)
                 : depth       ? translate_in_brackets(text, &depth, out)
                               : translate_bare(text, &depth, out);
        if (!length)
            return hx_fail(error, HX_UNSUPPORTED, "the regular expression %s is not supported, from %s on", regex.data,
                           text);
    }
    return out->failed ? hx_fail_memory(error) : HX_OK;
}
