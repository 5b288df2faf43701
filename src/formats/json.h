/* The JSON writer. It needs only libc, so hexcast-run can use it. The compiler's json-c reports are printed through it
 * too, because json-c's own printer silently drops text when memory runs out. json_tree.h is the reader. */
#ifndef HX_FORMATS_JSON_H
#define HX_FORMATS_JSON_H

#include "base/buffer.h"

/* These write a bare value. In a string, bytes that are not UTF-8 become U+FFFD. A number gets `digits` significant
 * digits and a decimal point in any locale, or becomes null if it is not finite. */
void hx_json_write_string(hx_buffer *out, const char *text);
void hx_json_write_sized_string(hx_buffer *out, const char *text, size_t size); /* terminated, but may hold NUL */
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
