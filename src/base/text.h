/* Matching names that people type, and checking text that they will see. */
#ifndef HX_BASE_TEXT_H
#define HX_BASE_TEXT_H

#include "hexcast/base.h"

/* The number of edits between two names, ignoring case, for "did you mean". Compares the first 64 characters. */
int hx_edit_distance(const char *a, const char *b);
/* `*` matches any run of characters and `?` any one. Nothing else is special. */
bool hx_glob_match(const char *pattern, const char *text);

/* Whether UTF-8 text starts with a control character, on which a terminal may act: U+0000 to U+001F, or U+007F to
 * U+009F. */
static inline bool hx_is_control(const char *text) {
    unsigned char first = (unsigned char)text[0];
    return first < ' ' || first == 0x7F || (first == 0xC2 && ((unsigned char)text[1] & 0xE0) == 0x80);
}

#endif
