#include "formats/json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "formats/utf8.h"

static bool is_plain(unsigned char c) { return c >= ' ' && c < 0x7F && c != '"' && c != '\\'; }

void hx_json_write_string(hx_buffer *out, const char *text) { hx_json_write_sized_string(out, text, strlen(text)); }

void hx_json_write_sized_string(hx_buffer *out, const char *text, size_t size) {
    hx_buffer_append(out, "\"", 1);
    for (const unsigned char *at = (const unsigned char *)text, *end = at + size; at < end;) {
        size_t length = hx_utf8_length((const char *)at);
        if (is_plain(*at))
            while (is_plain(at[length])) length++;
        if (*at == '"' || *at == '\\')
            hx_buffer_printf(out, "\\%c", *at);
        else if (*at == '\n')
            hx_buffer_printf(out, "\\n");
        else if (!length || hx_is_control((const char *)at))
            hx_buffer_printf(out, "\\u%04x", length ? at[length - 1] : 0xFFFD);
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
    if (out->size && !strchr("{[", out->data[out->size - 1])) hx_buffer_append(out, ",", 1);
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
