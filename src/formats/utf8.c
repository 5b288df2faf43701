#include "formats/utf8.h"

#include <stdint.h>
#include <string.h>

size_t hx_utf8_scan(const char *text, size_t size, bool *out_is_whole) {
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned lead = bytes[0];
    /* The second byte's range excludes overlong forms, surrogates, and code points past U+10FFFF. */
    unsigned least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    size_t needed = lead < 0x80 ? 1 : lead < 0xC2 || lead > 0xF4 ? 0 : 2 + (lead >= 0xE0) + (lead >= 0xF0), found = 1;
    for (; found < needed && found < size; found++, least = 0x80, most = 0xBF)
        if (bytes[found] < least || bytes[found] > most) break;
    *out_is_whole = found == needed;
    return found;
}

size_t hx_utf8_length(const char *text) {
    bool is_whole;
    size_t length = hx_utf8_scan(text, SIZE_MAX, &is_whole);
    return is_whole ? length : 0;
}

size_t hx_byte_order_mark_length(const void *file, size_t size) {
    static const char mark[] = "\xEF\xBB\xBF";
    return size >= strlen(mark) && memcmp(file, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
}
