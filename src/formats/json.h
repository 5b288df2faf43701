/* Just enough JSON for safetensors headers, config files and results. json_tree.h reads a whole text. */
#ifndef HX_FORMATS_JSON_H
#define HX_FORMATS_JSON_H

#include "base/arena.h"
#include "base/buffer.h"

/* The caller asks for what it expects next. The first surprise sets `failed` and leaves `at` there; later calls then
 * give empty results, so readers check once. */
typedef struct hx_json_reader {
    hx_arena *arena;
    const char *at, *end;
    bool is_from_python; /* Infinity and NaN are numbers, and what a C string cannot hold becomes '?' */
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
/* Whether a container may lie inside `depth` others. If not, sets `too_deep`, which hx_json_fail_nesting explains. */
bool hx_json_may_nest(hx_json_reader *reader, int depth);
hx_status hx_json_fail_nesting(hx_error *error);

/* In quotes. Bytes that are not UTF-8 become U+FFFD. */
void hx_json_write_string(hx_buffer *out, const char *text);
/* To that many significant digits, whatever the locale. One that is not finite is null. */
void hx_json_write_real(hx_buffer *out, double number, int digits);
void hx_json_write_dims(hx_buffer *out, const int64_t *dims, int rank);

#endif
