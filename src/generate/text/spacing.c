#include "generate/text/spacing.h"

#include <string.h>

/* Each of these loses its spaces, in this order. */
static const char *const PHRASES[] = {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"};
static const char PHRASE_CHARACTERS[] = " .?!,'ntmsver";

/* The first space after the last character that is in no phrase. No phrase can span that place. */
static size_t settled_end(const hx_buffer *text, size_t first) {
    size_t end = text->size;
    for (size_t i = text->size; i > first && strchr(PHRASE_CHARACTERS, text->data[i - 1]); i--)
        if (text->data[i - 1] == ' ') end = i - 1;
    return end;
}

/* Returns the new size. */
static size_t close_up(char *text, size_t size, const char *phrase) {
    size_t kept = 0, length = strlen(phrase), phrase_end = 0;
    for (size_t i = 0; i < size; i++) {
        if (i >= phrase_end && length <= size - i && memcmp(text + i, phrase, length) == 0) phrase_end = i + length;
        if (i >= phrase_end || text[i] != ' ') text[kept++] = text[i];
    }
    return kept;
}

size_t hx_clean_up_spaces(hx_buffer *text, size_t first, bool is_complete) {
    size_t end = is_complete ? text->size : settled_end(text, first), size = end - first;
    if (!size) return first;
    for (size_t i = 0; i < HX_COUNT(PHRASES); i++) size = close_up(text->data + first, size, PHRASES[i]);
    memmove(text->data + first + size, text->data + end, text->size - end + 1);
    text->size -= end - first - size;
    return first + size;
}
