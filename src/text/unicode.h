/* UTF-8, and the classes of characters that tokenizers split on. */
#ifndef HX_TEXT_UNICODE_H
#define HX_TEXT_UNICODE_H

#include <string.h>

#include "base/buffer.h"

/* Text that need not be terminated. It is well-formed UTF-8 unless a comment says otherwise. */
typedef struct hx_slice {
    const char *data;
    size_t size;
} hx_slice;

#define HX_SLICE(literal) ((hx_slice){literal, sizeof(literal) - 1})
#define HX_REPLACEMENT_CHARACTER HX_SLICE("\xEF\xBF\xBD")

static inline hx_slice hx_slice_between(hx_slice text, size_t from, size_t to) {
    return (hx_slice){text.data + from, to - from};
}
static inline hx_slice hx_slice_from(hx_slice text, size_t from) { return hx_slice_between(text, from, text.size); }
static inline hx_slice hx_buffer_slice(const hx_buffer *buffer) {
    return (hx_slice){hx_buffer_text(buffer), buffer->size};
}
static inline void hx_append_slice(hx_buffer *buffer, hx_slice text) { hx_buffer_append(buffer, text.data, text.size); }
static inline bool hx_starts_with(hx_slice text, hx_slice prefix) {
    return text.size >= prefix.size && memcmp(text.data, prefix.data, prefix.size) == 0;
}

/* Empties a buffer and keeps its memory. */
static inline hx_buffer *hx_emptied(hx_buffer *buffer) {
    buffer->size = 0;
    if (buffer->data) buffer->data[0] = '\0';
    return buffer;
}

/* Returns the code point at `*at`, and moves past it. */
static inline int32_t hx_read_char(hx_slice text, size_t *at) {
    int32_t code = (unsigned char)text.data[(*at)++];
    if (code < 0x80) return code;
    int trailing = 1 + (code >= 0xE0) + (code >= 0xF0);
    for (code &= 0x3F >> trailing; trailing--;) code = code << 6 | (text.data[(*at)++] & 0x3F);
    return code;
}

/* Where the character that starts at `at` ends, and where the one that ends at `at` starts. */
static inline size_t hx_char_after(hx_slice text, size_t at) { return hx_read_char(text, &at), at; }
static inline size_t hx_char_before(hx_slice text, size_t at) {
    while ((text.data[--at] & 0xC0) == 0x80) {
    }
    return at;
}

void hx_append_char(hx_buffer *buffer, int32_t code);

/* Finds the first ill-formed sequence in any bytes. Returns its offset, or the size if there is none. `*out_size` gets
 * the number of bytes that one U+FFFD replaces, by the Unicode standard's rule of maximal subparts. */
size_t hx_find_ill_formed(hx_slice bytes, size_t *out_size);
bool hx_is_utf8(hx_slice bytes);

typedef bool hx_char_class(int32_t code);

bool hx_is_space(int32_t code);       /* the property White_Space */
bool hx_is_word_char(int32_t code);   /* \w, as Unicode defines it for regular expressions */
bool hx_is_numeric(int32_t code);     /* the categories N */
bool hx_is_punctuation(int32_t code); /* the categories P, and ASCII's symbols */

/* Where the run of members that starts at `at` ends, and where the run that ends the text starts. */
size_t hx_skip_class(hx_slice text, size_t at, hx_char_class *is_member);
size_t hx_skip_class_back(hx_slice text, hx_char_class *is_member);

/* Byte-level BPE spells each byte as a printable character. This appends that spelling of any bytes. */
void hx_append_byte_chars(hx_buffer *buffer, hx_slice bytes);
/* The byte that a character spells, or -1. */
int hx_byte_of_char(int32_t code);

#endif
