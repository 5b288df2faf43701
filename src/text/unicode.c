#include "text/unicode.h"

#include <utf8proc.h>

#include "formats/utf8.h"

void hx_append_char(hx_buffer *buffer, int32_t code) {
    uint8_t bytes[4];
    hx_buffer_append(buffer, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

size_t hx_find_ill_formed(hx_slice bytes, size_t *out_size) {
    for (size_t at = 0; at < bytes.size; at++) {
        if (!(bytes.data[at] & 0x80)) continue;
        bool is_whole;
        *out_size = hx_utf8_scan(bytes.data + at, bytes.size - at, &is_whole);
        if (!is_whole) return at;
        at += *out_size - 1;
    }
    *out_size = 0;
    return bytes.size;
}

bool hx_is_utf8(hx_slice bytes) {
    size_t size;
    return hx_find_ill_formed(bytes, &size) == bytes.size;
}

static bool is_in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

static bool is_ascii_alphanumeric(int32_t code) {
    return (code >= '0' && code <= '9') || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z');
}

bool hx_is_space(int32_t code) {
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    return code == 0x85 || is_in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool hx_is_word_char(int32_t code) {
    bool is_joiner = code == 0x200C || code == 0x200D;
    bool is_enclosed_letter = (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
                              (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
    return is_in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter;
}

bool hx_is_numeric(int32_t code) {
    return code < 0x80 ? code >= '0' && code <= '9'
                       : is_in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool hx_is_punctuation(int32_t code) {
    if (code < 0x80) return code > ' ' && code < 0x7F && !is_ascii_alphanumeric(code);
    return is_in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

size_t hx_skip_class(hx_slice text, size_t at, hx_char_class *is_member) {
    for (size_t next = at; at < text.size && is_member(hx_read_char(text, &next));) at = next;
    return at;
}

size_t hx_skip_class_back(hx_slice text, hx_char_class *is_member) {
    while (text.size) {
        size_t start = hx_char_before(text, text.size), at = start;
        if (!is_member(hx_read_char(text, &at))) break;
        text.size = start;
    }
    return text.size;
}

/* A printable byte spells itself. The others, which are 0x00 to 0x20, 0x7F to 0xA0 and 0xAD, get U+0100 onwards. */
static int32_t char_of_byte(int byte) {
    if (byte <= 0x20) return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0) return 0x121 + (byte - 0x7F);
    return byte == 0xAD ? 0x143 : byte;
}

int hx_byte_of_char(int32_t code) {
    int byte = code < 0x100 ? code : code <= 0x120 ? code - 0x100 : code < 0x143 ? code - 0x121 + 0x7F : 0xAD;
    return char_of_byte(byte) == code ? byte : -1;
}

void hx_append_byte_chars(hx_buffer *buffer, hx_slice bytes) {
    for (size_t at = 0; at < bytes.size;) {
        uint8_t chunk[128];
        size_t size = 0;
        for (; at < bytes.size && size + 2 <= sizeof chunk; at++) {
            int32_t code = char_of_byte((uint8_t)bytes.data[at]);
            if (code >= 0x80) chunk[size++] = (uint8_t)(0xC0 | code >> 6);
            chunk[size++] = (uint8_t)(code < 0x80 ? code : 0x80 | (code & 0x3F));
        }
        hx_buffer_append(buffer, chunk, size);
    }
}
