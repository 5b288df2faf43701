/* Reads zip archives in memory: zip64 too, with entries stored or deflated. */
#ifndef HX_FORMATS_DECODERS_ZIP_H
#define HX_FORMATS_DECODERS_ZIP_H

#include "base/blob.h"
#include "base/hash.h"

/* A range within a blob, holding no reference to it. */
typedef struct hx_span {
    const uint8_t *data;
    size_t size;
    hx_blob *blob;
} hx_span;

/* Owns all that is read from one file, archives within it included. Start one with `{.arena.host = host}`. */
typedef struct hx_unpacked {
    hx_arena arena;
    HX_LIST(hx_blob *) inflated;
    bool saves_memory;               /* inflate large entries into temporary files */
    uint64_t file_size, entry_bytes; /* the outermost archive's size, and the total size of all entries so far */
} hx_unpacked;

typedef struct hx_zip_entry {
    const char *path; /* as the archive has it */
    const char *name; /* without the folder that holds all entries, if there is one */
    uint64_t header_offset, packed_size, size;
    uint32_t checksum;
    unsigned method;
    hx_span contents; /* set by hx_zip_read */
} hx_zip_entry;

typedef struct hx_zip {
    hx_unpacked *owner;
    hx_span bytes;
    hx_zip_entry *entries;
    size_t entry_count;
    hx_table by_name;
    bool verifies; /* whether to verify entries' checksums; true unless the caller clears it */
} hx_zip;

void hx_unpacked_free(hx_unpacked *unpacked);

/* An unsigned number of up to 8 bytes. */
uint64_t hx_little_endian(const uint8_t *bytes, size_t size);

bool hx_looks_like_zip(hx_span bytes);
hx_status hx_zip_open(hx_unpacked *owner, hx_span bytes, hx_zip *out, hx_error *error);
/* Finds the entry whose name the printf-style arguments give. Returns NULL if there is none. */
hx_zip_entry *hx_zip_find(const hx_zip *zip, const char *format, ...) HX_PRINTF(2);
/* Sets entry->contents. For an uncompressed entry, the contents point into the archive itself. */
hx_status hx_zip_read(const hx_zip *zip, hx_zip_entry *entry, hx_error *error);
/* Like hx_zip_read, but refuses an entry larger than `most_bytes` before reading any of it. */
hx_status hx_zip_read_within(const hx_zip *zip, hx_zip_entry *entry, uint64_t most_bytes, hx_error *error);

#endif
