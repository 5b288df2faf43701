#include "formats/json_tree.h"

#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "formats/json.h"

enum { MOST_SEARCHED = 16 }; /* an object with more members than this gets a hash table */

typedef struct parser {
    hx_json_reader reader;
    HX_LIST(hx_json) pending; /* a stack of the items read so far, of all containers that are still open */
} parser;

bool hx_parse_real(const char *text, double *out) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    char *end = NULL;
    *out = plain ? strtod_l(text, &end, plain) : 0;
    if (plain) freelocale(plain);
    return end && end != text && !*end;
}

static hx_json read_word(hx_json_reader *reader) {
    const char *word = hx_json_read_word(reader);
    if (*word == 'n') return (hx_json){HX_JSON_NULL};
    if (*word == 't' || *word == 'f') return (hx_json){HX_JSON_BOOL, .integer = *word == 't'};
    char *end;
    hx_json number = {HX_JSON_INT, .integer = strtoll(word, &end, 10)};
    if (*end) {
        number.kind = HX_JSON_REAL;
        reader->failed |= !hx_parse_real(word, &number.real);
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

static hx_json read_value(parser *p, int depth);

static hx_json read_container(parser *p, hx_json_kind kind, int depth) {
    hx_json_reader *reader = &p->reader;
    size_t first = p->pending.count;
    const char *key = NULL;
    bool has_memory = true;
    for (size_t i = 0; has_memory && hx_json_may_nest(reader, depth); i++) {
        if (kind == HX_JSON_ARRAY ? !hx_json_next_item(reader, i) : !(key = hx_json_next_key(reader, i))) break;
        hx_json item = read_value(p, depth + 1);
        item.key = key;
        has_memory = HX_PUSH(reader->arena, &p->pending, item);
    }
    hx_json container = {kind, (uint32_t)(p->pending.count - first)};
    p->pending.count = first;
    if (container.count && has_memory && !reader->failed) {
        container.items = hx_arena_copy(reader->arena, p->pending.items + first, container.count, sizeof(hx_json));
        has_memory = container.items && (kind == HX_JSON_ARRAY || container.count <= MOST_SEARCHED ||
                                         index_members(reader->arena, &container));
    }
    if (!has_memory) reader->failed = reader->out_of_memory = true;
    return container;
}

static hx_json read_value(parser *p, int depth) {
    switch (hx_json_peek(&p->reader)) {
    case '{': return read_container(p, HX_JSON_OBJECT, depth);
    case '[': return read_container(p, HX_JSON_ARRAY, depth);
    case '"': return (hx_json){HX_JSON_TEXT, .text = hx_json_read_string(&p->reader)};
    default: return read_word(&p->reader);
    }
}

hx_status hx_json_parse(hx_arena *arena, const void *text, size_t size, const hx_json **out_root, hx_error *error) {
    *out_root = NULL;
    if (size > HX_MAX_JSON_BYTES)
        return hx_fail(error, HX_UNSUPPORTED, "its JSON is over the limit of %" PRIu64 " MB",
                       HX_MAX_JSON_BYTES / HX_MEGABYTE);
    parser p = {{arena, text, (const char *)text + size, .is_from_python = true}};
    hx_json root = read_value(&p, 0);
    if (p.reader.out_of_memory) return hx_fail_memory(error);
    if (p.reader.too_deep) return hx_json_fail_nesting(error);
    if (hx_json_peek(&p.reader) || p.reader.failed)
        return hx_fail(error, HX_BAD_FILE, "the file is corrupt: its JSON breaks off at byte %td",
                       p.reader.at - (const char *)text);
    *out_root = hx_arena_copy(arena, &root, 1, sizeof root);
    return *out_root ? HX_OK : hx_fail_memory(error);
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
