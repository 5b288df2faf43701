/* What the reader and the writer of .hxp files agree on. docs/format.md describes it all. */
#ifndef HX_PROGRAM_LAYOUT_H
#define HX_PROGRAM_LAYOUT_H

#include "base/hash.h"

#define HX_PROGRAM_MAGIC "\x89HXP\r\n\x1a\n"
#define HX_FORMAT_VERSION 1

/* The structure follows the header, and the bulk data starts at `data_offset`. */
typedef struct hx_file_header {
    char magic[8];
    uint32_t version;
    uint32_t flags;
    uint64_t file_size, structure_size, data_offset;
    uint64_t checksum; /* of the members above and the structure */
} hx_file_header;

_Static_assert(sizeof(hx_file_header) == 48, "the header has no padding");

enum hx_file_flag { HX_FILE_CPU_TWIN = 1 };

/* In the order in which they appear. Each refers only to those before it. */
enum hx_section {
    HX_SECTION_TEXTS = 1,
    HX_SECTION_BLOBS,
    HX_SECTION_ENCODINGS,
    HX_SECTION_SOURCES,
    HX_SECTION_CONTEXTS,
    HX_SECTION_METHODS,
    HX_SECTION_NOTES,
    HX_SECTION_ROUNDINGS,
    HX_SECTION_END
};

static inline uint64_t hx_structure_checksum(const hx_file_header *header, const void *structure) {
    return hx_hash(structure, header->structure_size, hx_hash(header, offsetof(hx_file_header, checksum), 0));
}

/* The kind under which an NPU partition without a body is stored. The others are hx_opaque_kind's. */
#define HX_FOREIGN_PARTITION 2

#endif
