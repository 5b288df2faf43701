/* Reads FlatBuffers that nobody has verified. Whatever lies outside the buffer marks the reader as damaged, and then
 * reads as absent, so that callers check once. An absent field is zero or empty. */
#ifndef HX_IMPORT_PTE_FLAT_H
#define HX_IMPORT_PTE_FLAT_H

#include "formats/decoders/zip.h"

typedef struct hx_flat_reader {
    hx_span bytes;
    uint64_t allowance; /* bytes of vectors yet to be opened: shared ones can make a small buffer a huge tree */
    bool damaged;
} hx_flat_reader;

typedef struct hx_flat_table {
    hx_flat_reader *reader;
    uint64_t at; /* 0 if it is absent */
} hx_flat_table;

typedef struct hx_flat_vector {
    hx_flat_reader *reader;
    uint64_t at;
    size_t count, width;
} hx_flat_vector;

#define HX_FLAT_OFFSET_WIDTH 4

/* Starts the reader, which may not move. */
hx_flat_table hx_flat_open(hx_flat_reader *reader, hx_span bytes);

/* A slot is a field's place in its table's schema, where a union takes two: its tag, and then its table. */
uint64_t hx_flat_number(hx_flat_table table, int slot, size_t width);
hx_flat_table hx_flat_child(hx_flat_table table, int slot);
hx_flat_vector hx_flat_numbers(hx_flat_table table, int slot, size_t width);
hx_flat_vector hx_flat_children(hx_flat_table table, int slot);
/* A vector of bytes, in place. It does not count against the allowance. */
hx_span hx_flat_bytes(hx_flat_table table, int slot);
/* A copy of a string. NULL when out of memory. */
const char *hx_flat_text(hx_flat_table table, int slot, hx_arena *arena);

/* An index past the end is damage too. */
uint64_t hx_flat_number_at(hx_flat_vector vector, uint64_t index);
hx_flat_table hx_flat_child_at(hx_flat_vector vector, uint64_t index);

#endif
