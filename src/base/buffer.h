/* A growable buffer of bytes or text. Start one with `hx_buffer buffer = {.host = host};`. Running out of memory sets
 * `failed` and turns later appends into no-ops, so writers check once. */
#ifndef HX_BASE_BUFFER_H
#define HX_BASE_BUFFER_H

#include "base/host.h"

typedef struct hx_buffer {
    const hx_host *host;
    char *data; /* followed by a terminator, once anything was appended */
    size_t size, capacity;
    bool failed;
} hx_buffer;

void hx_buffer_append(hx_buffer *buffer, const void *data, size_t size);
void hx_buffer_printf(hx_buffer *buffer, const char *format, ...) HX_PRINTF(2);
void hx_buffer_free(hx_buffer *buffer);

static inline const char *hx_buffer_text(const hx_buffer *buffer) { return buffer->data ? buffer->data : ""; }

#endif
