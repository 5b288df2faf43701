/* Rewrites text in one pass from left to right, and keeps track of which parts of it came from the user. */
#ifndef HX_TEXT_EDIT_H
#define HX_TEXT_EDIT_H

#include "text/unicode.h"

typedef struct hx_marked_text {
    hx_slice text;
    size_t *marks; /* ascending offsets, in pairs: where each run of the user's text starts and ends */
    size_t mark_count;
    bool starts_input; /* the first character comes from the first character of the whole input */
} hx_marked_text;

/* Start one with `hx_edit edit = {&marked, out};`, where `out` is an empty buffer. The marks are moved in place. */
typedef struct hx_edit {
    hx_marked_text *marked;
    hx_buffer *out;
    size_t done, next_mark; /* how much of the text, and how many of the marks, the edit has passed */
} hx_edit;

/* Replaces a range that does not start before the end of the last one. If any of it was the user's, all of the
 * replacement is. */
void hx_edit_replace(hx_edit *edit, size_t from, size_t to, hx_slice replacement);
/* Points the marked text at the result. Fails if memory ran out. */
hx_status hx_edit_finish(hx_edit *edit, hx_error *error);

/* Replaces each ill-formed sequence with U+FFFD. The edit's text may be any bytes. */
void hx_edit_repair(hx_edit *edit);

#endif
