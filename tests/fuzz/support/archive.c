#include "support/archive.h"

#include <string.h>

/* Little-endian, with zeros for the fields that follow it. */
static void put(hx_buffer *out, uint64_t number, size_t size) {
    uint8_t bytes[32] = {0};
    memcpy(bytes, &number, sizeof number);
    hx_buffer_append(out, bytes, size);
}

hx_buffer fuzz_zip(const hx_zip_entry *entries, size_t count) {
    hx_buffer out = {0}, directory = {0};
    for (const hx_zip_entry *entry = entries; entry < entries + count; entry++) {
        put(&directory, 0x02014b50, 20);
        put(&directory, entry->contents.size, 4);
        put(&directory, entry->contents.size, 4);
        put(&directory, strlen(entry->name), 14);
        put(&directory, out.size, 4);
        hx_buffer_append(&directory, entry->name, strlen(entry->name));
        put(&out, 0x04034b50, 30);
        hx_buffer_append(&out, entry->contents.data, entry->contents.size);
    }
    size_t start = out.size;
    hx_buffer_append(&out, directory.data, directory.size);
    put(&out, 0x06054b50, 10);
    put(&out, count, 6);
    put(&out, start, 6);
    hx_buffer_free(&directory);
    return out;
}
