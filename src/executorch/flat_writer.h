/* Writes FlatBuffers: build a tree of objects, then lay it out. Running out of memory sticks, and shows at the end. */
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
/* A string too. */
hx_flat_object *hx_flat_new_bytes(hx_flat_writer *w, const void *bytes, size_t count);
/* A vector of tables, empty at first. */
hx_flat_object *hx_flat_new_list(hx_flat_writer *w);
void hx_flat_append(hx_flat_writer *w, hx_flat_object *list, const hx_flat_object *child);

/* `out` holds four bytes for the root's offset, and whatever is to follow them, such as an identifier. */
hx_status hx_flat_lay_out(const hx_flat_writer *w, const hx_flat_object *root, hx_buffer *out, hx_error *error);
/* Replaces bytes of `out`, unless it has failed. */
void hx_put_little_endian(hx_buffer *out, size_t at, uint64_t number, size_t width);

#endif
