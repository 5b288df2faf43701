/* A cursor over a .hxp file's structure. It remembers its first failure, and after that every read returns zero. */
#ifndef HX_HXP_READER_H
#define HX_HXP_READER_H

#include "hxp/part.h"

typedef struct hx_reader {
    const unsigned char *next, *end;
    hx_status status;
    hx_error *error;
    hx_arena *arena;
    hx_module *module;
    hx_blob *file;
    uint32_t version;

    /* The sections read so far. */
    const char **texts;
    hx_stored_blob *blobs;
    hx_quant *encodings;
    hx_source *sources;
    size_t text_count, blob_count, encoding_count, source_count;
} hx_reader;

/* A cursor at the start of a part's structure. */
hx_reader hx_reader_of(hx_arena *arena, const hx_part *part, hx_error *error);

typedef struct hx_stored_section {
    uint64_t id;
    size_t count;
    const unsigned char *start, *end;
} hx_stored_section;

/* Replaces *section, which starts zeroed, with the part's next one, and confines the reader to that section's entries.
 * False after the last section, or a failure. */
bool hx_next_section(hx_reader *r, const hx_part *part, hx_stored_section *section);

static inline bool hx_reader_ok(const hx_reader *r) { return r->status == HX_OK; }
/* Fails the reader with `what` unless `holds`. Returns whether the reader is still free of failures. */
bool hx_reader_expect(hx_reader *r, bool holds, const char *what);
/* Zeroed, in the reader's arena. NULL after any failure. */
void *hx_reader_alloc(hx_reader *r, size_t count, size_t size);

uint64_t hx_read_number(hx_reader *r, uint64_t most);
int64_t hx_read_signed(hx_reader *r, int64_t least, int64_t most);
/* Reads a count of entries. Each entry takes at least a byte, so a count above the remaining bytes fails. */
size_t hx_read_count(hx_reader *r);
/* NULL on failure. */
const void *hx_read_bytes(hx_reader *r, uint64_t size);
const float *hx_read_floats(hx_reader *r, uint64_t count);
/* Reads a length and that many bytes, and returns them as a string. NULL on failure. */
const char *hx_read_inline_text(hx_reader *r);
/* hx_read_optional_text may return NULL. hx_read_text requires text, and returns "" on failure. */
const char *hx_read_optional_text(hx_reader *r);
const char *hx_read_text(hx_reader *r);
/* hx_read_optional_blob may return NULL. hx_read_blob requires a blob, and returns an empty one on failure. */
const hx_stored_blob *hx_read_optional_blob(hx_reader *r);
hx_stored_blob hx_read_blob(hx_reader *r);
/* Reads an entry of the Blobs section. Its `data` is NULL if it is left out, or is in a debug file that is NULL. */
hx_stored_blob hx_read_blob_entry(hx_reader *r, const hx_part *part, const hx_blob *debug_file);
/* The file that a blob's data lies in. */
hx_blob *hx_file_of(const hx_reader *r, const hx_stored_blob *blob);

/* Graphs nest only in this order: a method may hold partitions and custom ops, and a partition may hold custom ops. */
typedef enum hx_graph_kind { HX_METHOD_GRAPH, HX_PARTITION_BODY, HX_CUSTOM_OP_BODY } hx_graph_kind;

/* These give NULL on failure. */
hx_graph *hx_read_graph(hx_reader *r, hx_graph_kind kind);
/* Call this after reading the opaque's name and types. */
const struct hx_custom_op *hx_read_custom_op(hx_reader *r, const hx_opaque *opaque);

#endif
