/* The little of UTF-8 that hexcast-run needs, which has only libc. */
#ifndef HX_FORMATS_UTF8_H
#define HX_FORMATS_UTF8_H

#include <stdbool.h>
#include <stddef.h>

/* The length of the sequence that starts `size` bytes, of which there is at least one. If it is not whole, that is its
 * longest part that could start a character, or else one byte. */
size_t hx_utf8_scan(const char *text, size_t size, bool *out_is_whole);
/* The length of the well-formed sequence that starts the terminated text, or 0. */
size_t hx_utf8_length(const char *text);
/* The length of the byte-order mark that starts a file, or 0 if it has none. */
size_t hx_byte_order_mark_length(const void *file, size_t size);

#endif
