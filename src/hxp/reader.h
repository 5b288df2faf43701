/* A cursor over a .hxp file's structure. It remembers its first failure, and after that every read returns zero. */
#ifndef HX_HXP_READER_H
#define HX_HXP_READER_H

#include "ir/module.h"

typedef struct hx_reader {
    const unsigned char *next, *end;
    hx_status status;
    hx_error *error;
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

static inline bool hx_reader_ok(const hx_reader *r) { return r->status == HX_OK; }
/* Fails the reader with `what` unless `holds`. Returns whether the reader is still free of failures. */
bool hx_reader_expect(hx_reader *r, bool holds, const char *what);
/* Zeroed, in the module's arena. NULL after any failure. */
void *hx_reader_alloc(hx_reader *r, size_t count, size_t size);

uint64_t hx_read_number(hx_reader *r, uint64_t most);
int64_t hx_read_signed(hx_reader *r, int64_t least, int64_t most);
/* Reads a count of entries. Each entry takes at least a byte, so a count above the remaining bytes fails. */
size_t hx_read_count(hx_reader *r);
/* NULL on failure. */
const void *hx_read_bytes(hx_reader *r, uint64_t size);
const float *hx_read_floats(hx_reader *r, uint64_t count);
/* hx_read_optional_text may return NULL. hx_read_text requires text, and returns "" on failure. */
const char *hx_read_optional_text(hx_reader *r);
const char *hx_read_text(hx_reader *r);
/* hx_read_optional_blob may return NULL. hx_read_blob requires a blob, and returns an empty one on failure. */
const hx_stored_blob *hx_read_optional_blob(hx_reader *r);
hx_stored_blob hx_read_blob(hx_reader *r);
/* The file that a blob's data lies in. */
hx_blob *hx_file_of(const hx_reader *r, const hx_stored_blob *blob);

/* Graphs nest only in this order: a method may hold partitions and custom ops, and a partition may hold custom ops. */
typedef enum hx_graph_kind { HX_METHOD_GRAPH, HX_PARTITION_BODY, HX_CUSTOM_OP_BODY } hx_graph_kind;

/* These give NULL on failure. */
hx_graph *hx_read_graph(hx_reader *r, hx_graph_kind kind);
/* Call this after reading the opaque's name and types. */
const struct hx_custom_op *hx_read_custom_op(hx_reader *r, const hx_opaque *opaque);

#endif
