/* Reads untrusted FlatBuffers. An access outside the buffer sets `damaged` and reads as an absent field, so callers
 * need to check only once, at the end. An absent field is zero or empty. */
#ifndef HX_IMPORT_PTE_FLAT_H
#define HX_IMPORT_PTE_FLAT_H

#include "formats/decoders/zip.h"

typedef struct hx_flat_reader {
    hx_span bytes;
    uint64_t allowance; /* how many more bytes of vectors may be read, since sharing can make a small file huge */
    bool damaged;
} hx_flat_reader;

typedef struct hx_flat_table {
    hx_flat_reader *reader;
    uint64_t at; /* the table's offset in the buffer, or 0 if it is absent */
} hx_flat_table;

typedef struct hx_flat_vector {
    hx_flat_reader *reader;
    uint64_t at;
    size_t count, width;
} hx_flat_vector;

#define HX_FLAT_OFFSET_WIDTH 4

/* Initializes the reader and returns the root table. Tables point to the reader, so do not move it. */
hx_flat_table hx_flat_open(hx_flat_reader *reader, hx_span bytes);

/* A slot is a field's index in its table's schema. A union takes two slots: one for its tag and one for its table. */
uint64_t hx_flat_number(hx_flat_table table, int slot, size_t width);
hx_flat_table hx_flat_child(hx_flat_table table, int slot);
hx_flat_vector hx_flat_numbers(hx_flat_table table, int slot, size_t width);
hx_flat_vector hx_flat_children(hx_flat_table table, int slot);
/* A vector of bytes, without a copy. It does not count against the reader's `allowance`. */
hx_span hx_flat_bytes(hx_flat_table table, int slot);
/* A copy of a string. NULL when out of memory. */
const char *hx_flat_text(hx_flat_table table, int slot, hx_arena *arena);

/* An index past the end of the vector marks the reader as damaged. */
uint64_t hx_flat_number_at(hx_flat_vector vector, uint64_t index);
hx_flat_table hx_flat_child_at(hx_flat_vector vector, uint64_t index);

#endif
