#include "base/buffer.h"

#include <stdio.h>
#include <string.h>

static bool reserve(hx_buffer *buffer, size_t extra) {
    if (buffer->failed) return false;
    if (extra < buffer->capacity - buffer->size) return true;
    size_t capacity = buffer->size * 2 + extra + 256;
    char *data = extra < PTRDIFF_MAX / 4 ? hx_alloc(buffer->host, capacity, 1) : NULL;
    if (!data) {
        buffer->failed = true;
        return false;
    }
    if (buffer->size) memcpy(data, buffer->data, buffer->size);
    hx_free(buffer->host, buffer->data);
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void hx_buffer_append(hx_buffer *buffer, const void *data, size_t size) {
    if (!reserve(buffer, size)) return;
    if (size) memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void hx_buffer_printf(hx_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0) buffer->failed = true;
    if (!reserve(buffer, (size_t)length)) return;
    va_start(arguments, format);
    (void)vsnprintf(buffer->data + buffer->size, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)length;
}

void hx_buffer_free(hx_buffer *buffer) {
    hx_free(buffer->host, buffer->data);
    *buffer = (hx_buffer){.host = buffer->host};
}
