#include "formats/json.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/limits.h"

static const char *give_up(hx_json_reader *reader) {
    reader->failed = true;
    return "";
}

static const char *give_up_for_memory(hx_json_reader *reader) {
    reader->out_of_memory = true;
    return give_up(reader);
}

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }
static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

char hx_json_peek(hx_json_reader *reader) {
    if (reader->failed) return 0;
    while (reader->at < reader->end && is_space(*reader->at)) reader->at++;
    return reader->at < reader->end ? *reader->at : 0;
}

static bool take(hx_json_reader *reader, char c) {
    if (hx_json_peek(reader) != c) return false;
    reader->at++;
    return true;
}

static bool expect(hx_json_reader *reader, char c) {
    if (!take(reader, c)) give_up(reader);
    return !reader->failed;
}

static bool step(hx_json_reader *reader, size_t index, char open, char close) {
    if (index == 0) return expect(reader, open) && !take(reader, close);
    return !take(reader, close) && expect(reader, ',');
}

bool hx_json_next_item(hx_json_reader *reader, size_t index) { return step(reader, index, '[', ']'); }

const char *hx_json_next_key(hx_json_reader *reader, size_t index) {
    if (!step(reader, index, '{', '}')) return NULL;
    const char *key = hx_json_read_string(reader);
    return expect(reader, ':') ? key : NULL;
}

/* Reads "\uXXXX" and returns its UTF-16 code unit, or -1 if no such escape is at the cursor. */
static int32_t read_unit(hx_json_reader *reader) {
    if (reader->end - reader->at < 6 || memcmp(reader->at, "\\u", 2) != 0) return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        int digit = (unsigned char)reader->at[i];
        if (!isxdigit(digit)) return -1;
        unit = unit * 16 + (isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10);
    }
    reader->at += 6;
    return unit;
}

/* Reads the escape at the cursor and returns its code point. Returns -1 if it is malformed, and 0 for NUL or an
 * unpaired surrogate, which a UTF-8 C string cannot hold. */
static int32_t read_escape(hx_json_reader *reader) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    char letter = reader->at[1];
    if (is_one_of(letter, letters)) {
        reader->at += 2;
        return meanings[strchr(letters, letter) - letters];
    }
    int32_t high = read_unit(reader);
    if (high < 0xD800 || high > 0xDFFF) return high;
    int32_t low = read_unit(reader);
    if (high > 0xDBFF || low < 0xDC00 || low > 0xDFFF) return 0;
    return 0x10000 + (high - 0xD800) * 0x400 + (low - 0xDC00);
}

static char *put_utf8(char *out, int32_t code) {
    static const int leads[] = {0, 0xC0, 0xE0, 0xF0};
    int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[trailing] | code >> 6 * trailing);
    while (trailing--) *out++ = (char)(0x80 | (code >> 6 * trailing & 0x3F));
    return out;
}

const char *hx_json_read_string(hx_json_reader *reader) {
    if (!expect(reader, '"')) return "";
    size_t length = 0, available = (size_t)(reader->end - reader->at);
    while (length < available && reader->at[length] != '"') length += reader->at[length] == '\\' ? 2 : 1;
    if (length >= available) return give_up(reader);

    const char *close = reader->at + length;
    char *text = HX_NEW(reader->arena, char, length + 1); /* unescaping never makes a string longer */
    if (!text) return give_up_for_memory(reader);
    for (char *out = text; reader->at < close;) {
        if ((unsigned char)*reader->at < ' ') return give_up(reader);
        if (*reader->at != '\\') {
            *out++ = *reader->at++;
            continue;
        }
        int32_t code = read_escape(reader);
        if (code == 0 && reader->is_from_python) code = '?';
        if (code <= 0) return give_up(reader);
        out = put_utf8(out, code);
    }
    reader->at++;
    return text;
}

const char *hx_json_read_word(hx_json_reader *reader) {
    if (!is_one_of(hx_json_peek(reader), reader->is_from_python ? "-0123456789tfnIN" : "-0123456789tfn"))
        return give_up(reader);
    const char *start = reader->at;
    while (reader->at < reader->end && (isalnum((unsigned char)*reader->at) || is_one_of(*reader->at, "+-.")))
        reader->at++;
    const char *word = hx_arena_text(reader->arena, start, (size_t)(reader->at - start));
    if (!word) return give_up_for_memory(reader);
    bool is_literal = strcmp(word, "true") == 0 || strcmp(word, "false") == 0 || strcmp(word, "null") == 0;
    return is_literal || !islower((unsigned char)*word) ? word : give_up(reader);
}

int64_t hx_json_read_count(hx_json_reader *reader) {
    if (!isdigit((unsigned char)hx_json_peek(reader))) give_up(reader);
    int64_t count = 0;
    for (; !reader->failed && reader->at < reader->end && isdigit((unsigned char)*reader->at); reader->at++)
        if (__builtin_mul_overflow(count, 10, &count) || __builtin_add_overflow(count, *reader->at - '0', &count))
            give_up(reader);
    return reader->failed ? 0 : count;
}

bool hx_json_may_nest(hx_json_reader *reader, int depth) {
    if (depth >= HX_MAX_NESTING) reader->failed = reader->too_deep = true;
    return !reader->failed;
}

hx_status hx_json_fail_nesting(hx_error *error) {
    return hx_fail(error, HX_UNSUPPORTED, "its JSON is nested over the limit of %d levels", HX_MAX_NESTING);
}

static void skip_nested(hx_json_reader *reader, int depth) {
    switch (hx_json_peek(reader)) {
    case '{':
        for (size_t i = 0; hx_json_may_nest(reader, depth) && hx_json_next_key(reader, i); i++)
            skip_nested(reader, depth + 1);
        break;
    case '[':
        for (size_t i = 0; hx_json_may_nest(reader, depth) && hx_json_next_item(reader, i); i++)
            skip_nested(reader, depth + 1);
        break;
    case '"': hx_json_read_string(reader); break;
    default: hx_json_read_word(reader);
    }
}

void hx_json_skip_value(hx_json_reader *reader) { skip_nested(reader, 0); }

/* The length of the well-formed UTF-8 sequence that starts the text, or 0. */
static size_t utf8_length(const unsigned char *text) {
    unsigned lead = text[0];
    if (lead < 0x80) return 1;
    if (lead < 0xC2 || lead > 0xF4) return 0;
    unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (text[1] < lowest || text[1] > highest) return 0;
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    for (size_t i = 2; i < length; i++)
        if ((text[i] & 0xC0) != 0x80) return 0;
    return length;
}

static bool is_plain(unsigned char c) { return c >= ' ' && c < 0x80 && c != '"' && c != '\\'; }

void hx_json_write_string(hx_buffer *out, const char *text) {
    hx_buffer_append(out, "\"", 1);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = utf8_length(at);
        if (is_plain(*at))
            while (is_plain(at[length])) length++;
        if (*at == '"' || *at == '\\')
            hx_buffer_printf(out, "\\%c", *at);
        else if (*at == '\n')
            hx_buffer_printf(out, "\\n");
        else if (*at < ' ' || !length)
            hx_buffer_printf(out, "\\u%04x", length ? *at : 0xFFFD);
        else
            hx_buffer_append(out, at, length);
        at += length ? length : 1;
    }
    hx_buffer_append(out, "\"", 1);
}

void hx_json_write_real(hx_buffer *out, double number, int digits) {
    char text[40];
    (void)snprintf(text, sizeof text, "%.*g", digits, number);
    char *comma = strchr(text, ',');
    if (comma) *comma = '.';
    hx_buffer_printf(out, "%s", isfinite(number) ? text : "null");
}

void hx_json_write_key(hx_buffer *out, const char *key) {
    if (out->size && !is_one_of(out->data[out->size - 1], "{[")) hx_buffer_append(out, ",", 1);
    if (!key) return;
    hx_json_write_string(out, key);
    hx_buffer_append(out, ":", 1);
}

void hx_json_open(hx_buffer *out, const char *key, char bracket) {
    hx_json_write_key(out, key);
    hx_buffer_append(out, &bracket, 1);
}

void hx_json_close(hx_buffer *out, const char *brackets) { hx_buffer_append(out, brackets, strlen(brackets)); }

void hx_json_add_text(hx_buffer *out, const char *key, const char *text) {
    hx_json_write_key(out, key);
    if (text)
        hx_json_write_string(out, text);
    else
        hx_buffer_printf(out, "null");
}

void hx_json_add_int(hx_buffer *out, const char *key, int64_t number) {
    hx_json_write_key(out, key);
    hx_buffer_printf(out, "%" PRId64, number);
}

void hx_json_add_real(hx_buffer *out, const char *key, double number) {
    hx_json_write_key(out, key);
    hx_json_write_real(out, number, FLT_DECIMAL_DIG);
}

void hx_json_add_ints(hx_buffer *out, const char *key, const int64_t *numbers, size_t count) {
    hx_json_open(out, key, '[');
    for (size_t i = 0; i < count; i++) hx_json_add_int(out, NULL, numbers[i]);
    hx_json_close(out, "]");
}
