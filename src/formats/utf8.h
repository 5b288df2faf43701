/* The little of UTF-8 that hexcast-run needs, which has only libc. */
#ifndef HX_FORMATS_UTF8_H
#define HX_FORMATS_UTF8_H

#include <stddef.h>

/* The length of the well-formed sequence that starts the terminated text, or 0. */
size_t hx_utf8_length(const char *text);
/* The length of the byte-order mark that starts a file, or 0 if it has none. */
size_t hx_byte_order_mark_length(const void *file, size_t size);

#endif
