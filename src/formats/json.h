/* A streaming JSON reader and writer that need only libc, so that hexcast-run can handle safetensors headers, config
 * files and results. All JSON that hexcast prints goes through this writer, including the compiler's json-c reports. */
#ifndef HX_FORMATS_JSON_H
#define HX_FORMATS_JSON_H

#include "base/arena.h"
#include "base/buffer.h"

/* A pull parser: the caller asks for the token that it expects next. The first mismatch sets `failed` and leaves `at`
 * at the mismatch. Later calls then return empty results, so the caller needs to check only once, at the end. */
typedef struct hx_json_reader {
    hx_arena *arena;
    const char *at, *end;
    bool is_from_python; /* accept Infinity and NaN, and turn NUL or an unpaired surrogate into '?' */
    bool failed, out_of_memory, too_deep;
} hx_json_reader;

/* The first character of the next token, or 0 at the end. */
char hx_json_peek(hx_json_reader *reader);
/* Steps to item `index` of an array, counting from 0. False after the last. */
bool hx_json_next_item(hx_json_reader *reader, size_t index);
/* Steps to member `index` of an object and gives its key. NULL after the last. */
const char *hx_json_next_key(hx_json_reader *reader, size_t index);
const char *hx_json_read_string(hx_json_reader *reader);
/* The text of a number, or of true, false or null. */
const char *hx_json_read_word(hx_json_reader *reader);
/* A whole number that is not negative. */
int64_t hx_json_read_count(hx_json_reader *reader);
void hx_json_skip_value(hx_json_reader *reader);
/* Whether an array or object is allowed at this nesting depth. If not, it sets `too_deep`, and the caller should fail
 * with hx_json_fail_nesting. */
bool hx_json_may_nest(hx_json_reader *reader, int depth);
hx_status hx_json_fail_nesting(hx_error *error);

/* These write a bare value. In a string, bytes that are not UTF-8 become U+FFFD. A number gets `digits` significant
 * digits and a decimal point in any locale, or becomes null if it is not finite. */
void hx_json_write_string(hx_buffer *out, const char *text);
void hx_json_write_real(hx_buffer *out, double number, int digits);

/* Starts the next member of the open object: writes a comma if one is needed, and then the key. With a NULL key, it
 * starts the next item of the open array, or the document in an empty buffer. The functions below take `key` likewise.
 */
void hx_json_write_key(hx_buffer *out, const char *key);
/* `bracket` is '{' or '['. `brackets` closes one container or several, as "]}" does. */
void hx_json_open(hx_buffer *out, const char *key, char bracket);
void hx_json_close(hx_buffer *out, const char *brackets);
void hx_json_add_text(hx_buffer *out, const char *key, const char *text); /* NULL text is written as null */
void hx_json_add_int(hx_buffer *out, const char *key, int64_t number);
void hx_json_add_real(hx_buffer *out, const char *key, double number);
void hx_json_add_ints(hx_buffer *out, const char *key, const int64_t *numbers, size_t count);

#endif
