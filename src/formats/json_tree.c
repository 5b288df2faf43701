#include "formats/json_tree.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "formats/json.h"

enum { MOST_SEARCHED = 16 }; /* an object with more members than this gets a hash table */

/* The first error sets `failed` and leaves `at` where the error is. Later reads then return empty results. */
typedef struct parser {
    hx_arena *arena;
    const char *start, *at, *end;
    bool is_from_python; /* accept Infinity and NaN, and turn NUL or an unpaired surrogate into '?' */
    bool keeps_nul;
    bool failed, out_of_memory, too_deep;
    HX_LIST(hx_json) pending; /* a stack of the items read so far, of all containers that are still open */
} parser;

static const char *give_up(parser *reader) {
    reader->failed = true;
    return "";
}

static const char *give_up_for_memory(parser *reader) {
    reader->out_of_memory = true;
    return give_up(reader);
}

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }
static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

/* The first character of the next token, or 0 at the end or after a failure. */
static char peek(parser *reader) {
    if (reader->failed) return 0;
    while (reader->at < reader->end && is_space(*reader->at)) reader->at++;
    return reader->at < reader->end ? *reader->at : 0;
}

static bool take(parser *reader, char c) {
    if (peek(reader) != c) return false;
    reader->at++;
    return true;
}

static bool expect(parser *reader, char c) {
    if (!take(reader, c)) give_up(reader);
    return !reader->failed;
}

/* Moves to item `index` of an array or object, counting from 0. Returns false after the last item. */
static bool step(parser *reader, size_t index, char open, char close) {
    if (index == 0) return expect(reader, open) && !take(reader, close);
    return !take(reader, close) && expect(reader, ',');
}

/* Reads "\uXXXX" and returns its UTF-16 code unit, or -1 if no such escape is at the cursor. */
static int32_t read_unit(parser *reader) {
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
static int32_t read_escape(parser *reader) {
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

static const char *read_string(parser *reader) {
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
        if (reader->keeps_nul && close - reader->at >= 6 && memcmp(reader->at, "\\u0000", 6) == 0) {
            out = stpcpy(out, HX_JSON_NUL);
            reader->at += 6;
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

bool hx_parse_real(const char *text, double *out) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    char *end = NULL;
    *out = plain ? strtod_l(text, &end, plain) : 0;
    if (plain) freelocale(plain);
    return end && end != text && !*end;
}

/* Reads a number, true, false or null. */
static hx_json read_word(parser *reader) {
    if (!is_one_of(peek(reader), reader->is_from_python ? "-0123456789tfnIN" : "-0123456789tfn")) give_up(reader);
    const char *start = reader->at;
    while (!reader->failed && reader->at < reader->end &&
           (isalnum((unsigned char)*reader->at) || is_one_of(*reader->at, "+-.")))
        reader->at++;
    const char *word = hx_arena_text(reader->arena, start, (size_t)(reader->at - start));
    if (!word) word = give_up_for_memory(reader);
    if (strcmp(word, "null") == 0) return (hx_json){HX_JSON_NULL};
    if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0)
        return (hx_json){HX_JSON_BOOL, .integer = *word == 't', .spelling = word};
    char *end;
    hx_json number = {HX_JSON_INT, .integer = strtoll(word, &end, 10), .spelling = word};
    if (*end) {
        number.kind = HX_JSON_REAL;
        reader->failed |= islower((unsigned char)*word) || !hx_parse_real(word, &number.real);
    }
    return number;
}

static bool index_members(hx_arena *arena, hx_json *object) {
    hx_table *table = hx_arena_copy(arena, &(hx_table){.arena = arena}, 1, sizeof *table);
    for (size_t i = 0; table && i < object->count; i++)
        if (!hx_table_put_text(table, object->items[i].key, (void *)&object->items[i])) return false;
    object->by_key = table;
    return table != NULL;
}

static hx_json read_value(parser *reader, int depth);

static hx_json read_container(parser *reader, hx_json_kind kind, int depth) {
    const char *brackets = kind == HX_JSON_ARRAY ? "[]" : "{}";
    size_t first = reader->pending.count;
    bool has_memory = true;
    if (depth >= HX_MAX_NESTING) reader->failed = reader->too_deep = true;
    for (size_t i = 0; has_memory && step(reader, i, brackets[0], brackets[1]); i++) {
        const char *key = kind == HX_JSON_OBJECT ? read_string(reader) : NULL;
        if (key && !expect(reader, ':')) break;
        hx_json item = read_value(reader, depth + 1);
        item.key = key;
        item.end_offset = (unsigned)(reader->at - reader->start) & ((1U << HX_JSON_OFFSET_BITS) - 1);
        has_memory = HX_PUSH(reader->arena, &reader->pending, item);
    }
    hx_json container = {kind, .count = (uint32_t)(reader->pending.count - first)};
    reader->pending.count = first;
    if (container.count && has_memory && !reader->failed) {
        container.items = hx_arena_copy(reader->arena, reader->pending.items + first, container.count, sizeof(hx_json));
        has_memory = container.items && (kind == HX_JSON_ARRAY || container.count <= MOST_SEARCHED ||
                                         index_members(reader->arena, &container));
    }
    if (!has_memory) reader->failed = reader->out_of_memory = true;
    return container;
}

static hx_json read_value(parser *reader, int depth) {
    switch (peek(reader)) {
    case '{': return read_container(reader, HX_JSON_OBJECT, depth);
    case '[': return read_container(reader, HX_JSON_ARRAY, depth);
    case '"': return (hx_json){HX_JSON_TEXT, .text = read_string(reader)};
    default: return read_word(reader);
    }
}

/* The mistake, if it is one that people make when they edit or save a file. Otherwise "". */
static const char *usual_mistake(const parser *reader) {
    const char *at = reader->at, *before = at;
    while (before > reader->start && is_space(before[-1])) before--;
    if (at == reader->end) return before == reader->start ? ": it is empty" : "";
    if (at == reader->start && is_one_of(*at, "\xFE\xFF")) return ": it is in UTF-16, so save it as UTF-8";
    if (is_one_of(*at, "/#")) return ": JSON has no comments";
    bool follows_comma = before > reader->start && before[-1] == ',';
    return follows_comma && is_one_of(*at, "]}") ? ": JSON has no comma after the last item" : "";
}

static hx_status fail_syntax(const parser *reader, hx_error *error) {
    size_t line = 1;
    for (const char *at = reader->start; at < reader->at; at++) line += *at == '\n';
    return hx_fail(error, HX_BAD_FILE, "the file is corrupt: its JSON breaks off at byte %td, on line %zu%s",
                   reader->at - reader->start, line, usual_mistake(reader));
}

static hx_status parse(parser *reader, const hx_json **out_root, hx_error *error) {
    *out_root = NULL;
    if ((uint64_t)(reader->end - reader->start) > HX_MAX_JSON_BYTES)
        return hx_fail(error, HX_UNSUPPORTED, "its JSON is over the limit of %" PRIu64 " MB",
                       HX_MAX_JSON_BYTES / HX_MEGABYTE);
    hx_json root = read_value(reader, 0);
    if (reader->out_of_memory) return hx_fail_memory(error);
    if (reader->too_deep)
        return hx_fail(error, HX_UNSUPPORTED, "its JSON is nested over the limit of %d levels", HX_MAX_NESTING);
    if (peek(reader) || reader->failed || (reader->at < reader->end && !reader->is_from_python))
        return fail_syntax(reader, error);
    *out_root = hx_arena_copy(reader->arena, &root, 1, sizeof root);
    return *out_root ? HX_OK : hx_fail_memory(error);
}

hx_status hx_json_parse(hx_arena *arena, const void *text, size_t size, const hx_json **out_root, hx_error *error) {
    return parse(&(parser){arena, text, text, (const char *)text + size, .is_from_python = true}, out_root, error);
}

hx_status hx_json_parse_strict(hx_arena *arena, const char *text, size_t size, const hx_json **out_root,
                               size_t *out_offset, hx_error *error) {
    parser reader = {arena, text, text, text + size};
    hx_status status = parse(&reader, out_root, error);
    if (out_offset) *out_offset = (size_t)(reader.at - text);
    return status;
}

hx_status hx_json_parse_with_nul(hx_arena *arena, const char *text, size_t size, const hx_json **out_root,
                                 hx_error *error) {
    return parse(&(parser){arena, text, text, text + size, .keeps_nul = true}, out_root, error);
}

static void print_real(hx_buffer *out, double real) {
    size_t start = out->size;
    if (!isfinite(real)) {
        hx_buffer_printf(out, isnan(real) ? "NaN" : real < 0 ? "-Infinity" : "Infinity");
        return;
    }
    hx_json_write_real(out, real, DBL_DECIMAL_DIG);
    if (!out->failed && !strpbrk(out->data + start, ".e")) hx_buffer_printf(out, ".0");
}

static void print_container(hx_buffer *out, const hx_json *container) {
    bool is_array = container->kind == HX_JSON_ARRAY;
    hx_buffer_printf(out, is_array ? "[" : "{");
    for (size_t i = 0; i < container->count; i++) {
        hx_json_write_key(out, is_array ? NULL : container->items[i].key);
        hx_json_print(out, &container->items[i]);
    }
    hx_buffer_printf(out, is_array ? "]" : "}");
}

void hx_json_print(hx_buffer *out, const hx_json *json) {
    switch (json->kind) {
    case HX_JSON_NULL: hx_buffer_printf(out, "null"); break;
    case HX_JSON_BOOL: hx_buffer_printf(out, json->integer ? "true" : "false"); break;
    case HX_JSON_INT: hx_buffer_printf(out, "%" PRId64, json->integer); break;
    case HX_JSON_REAL: print_real(out, json->real); break;
    case HX_JSON_TEXT: hx_json_write_string(out, json->text); break;
    default: print_container(out, json);
    }
}

static const hx_json *unless_null(const hx_json *json) { return hx_json_is(json, HX_JSON_NULL) ? NULL : json; }

const hx_json *hx_json_member(const hx_json *object, const char *key) {
    if (!hx_json_is(object, HX_JSON_OBJECT)) return NULL;
    if (object->by_key) return unless_null(hx_table_get_text(object->by_key, key));
    for (size_t i = object->count; i-- > 0;) /* if a key is repeated, the last one wins */
        if (strcmp(object->items[i].key, key) == 0) return unless_null(&object->items[i]);
    return NULL;
}

const hx_json *hx_json_item(const hx_json *array, size_t index) {
    return index < hx_json_length(array) ? unless_null(&array->items[index]) : NULL;
}

size_t hx_json_length(const hx_json *array) { return hx_json_is(array, HX_JSON_ARRAY) ? array->count : 0; }
const char *hx_json_text(const hx_json *text) { return hx_json_is(text, HX_JSON_TEXT) ? text->text : ""; }

int64_t hx_json_int(const hx_json *number) {
    return hx_json_is(number, HX_JSON_INT) || hx_json_is(number, HX_JSON_BOOL) ? number->integer : 0;
}

double hx_json_real(const hx_json *number) {
    double real;
    if (hx_json_is(number, HX_JSON_TEXT) && hx_parse_real(number->text, &real)) return real;
    return hx_json_is(number, HX_JSON_REAL) ? number->real : (double)hx_json_int(number);
}

bool hx_json_member_is(const hx_json *object, const char *key, const char *text) {
    return strcmp(hx_json_text(hx_json_member(object, key)), text) == 0;
}
