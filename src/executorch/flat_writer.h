/* Writes FlatBuffers: build a tree of objects, then lay it out. If memory runs out, hx_flat_lay_out reports it. */
#ifndef HX_EXECUTORCH_FLAT_WRITER_H
#define HX_EXECUTORCH_FLAT_WRITER_H

#include "base/arena.h"
#include "base/buffer.h"

typedef struct hx_flat_object hx_flat_object;

typedef struct hx_flat_writer {
    hx_arena *arena;
    bool failed;
} hx_flat_writer;

/* A number of `width` bytes, or a child. With neither, the field is left out. */
typedef struct hx_flat_field {
    int slot;
    size_t width;
    uint64_t number;
    const hx_flat_object *child;
} hx_flat_field;

#define HX_FLAT_TABLE(writer, ...) \
    hx_flat_new_table(writer, (hx_flat_field[]){__VA_ARGS__}, HX_COUNT(((hx_flat_field[]){__VA_ARGS__})))
hx_flat_object *hx_flat_new_table(hx_flat_writer *w, const hx_flat_field *fields, size_t count);
hx_flat_object *hx_flat_new_numbers(hx_flat_writer *w, const int64_t *numbers, size_t count, size_t width);
/* A vector of bytes, which also serves as a string. */
hx_flat_object *hx_flat_new_bytes(hx_flat_writer *w, const void *bytes, size_t count);
/* A vector of tables, empty at first. */
hx_flat_object *hx_flat_new_list(hx_flat_writer *w);
void hx_flat_append(hx_flat_writer *w, hx_flat_object *list, const hx_flat_object *child);

/* Appends the tree to `out`, which must already hold four bytes for the root's offset, and any file identifier. */
hx_status hx_flat_lay_out(const hx_flat_writer *w, const hx_flat_object *root, hx_buffer *out, hx_error *error);
/* Overwrites bytes that are already in `out`. Does nothing if the buffer has run out of memory. */
void hx_put_little_endian(hx_buffer *out, size_t at, uint64_t number, size_t width);

#endif
