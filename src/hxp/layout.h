/* What the reader and the writer of .hxp files agree on. docs/format.md describes it all. */
#ifndef HX_HXP_LAYOUT_H
#define HX_HXP_LAYOUT_H

#include <string.h>

#include "base/hash.h"

#define HX_PROGRAM_MAGIC "\x89HXP\r\n\x1a\n"
#define HX_DEBUG_FILE_MAGIC "\x89HXD\r\n\x1a\n"
#define HX_FORMAT_VERSION 2
#define HX_BULK_ALIGNMENT 64 /* of the bulk data, and of each blob that is at least this large */
#define HX_BLOB_ALIGNMENT 8  /* of smaller blobs */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the header, floats and weights are used as they are stored");

/* A part is a header and then a structure. A file has one or more parts, and then the bulk data that they share, which
 * starts at `data_offset`. */
typedef struct hx_file_header {
    char magic[8];
    uint32_t version;
    uint32_t flags;
    uint64_t file_size, structure_size, data_offset;
    uint64_t checksum; /* of the members above and the structure */
} hx_file_header;

_Static_assert(sizeof(hx_file_header) == 48, "the header has no padding");

enum hx_file_flag {
    HX_FILE_CPU_TWIN = 1,
    HX_FILE_HAS_DEBUG_FILE = 2,
    HX_FILE_USES_FP16 = 4,
    HX_FILE_HAS_NEXT_PART = 8 /* it follows this part's structure, with no padding */
};

/* The debug file's bulk data follows its header. */
typedef struct hx_debug_header {
    char magic[8];
    uint64_t program_checksum;
    char zeros[48];
} hx_debug_header;

_Static_assert(sizeof(hx_debug_header) == HX_BULK_ALIGNMENT, "the data after it is aligned");

static inline hx_debug_header hx_debug_header_for(uint64_t first_part_checksum) {
    hx_debug_header header = {.program_checksum = first_part_checksum};
    memcpy(header.magic, HX_DEBUG_FILE_MAGIC, sizeof header.magic);
    return header;
}

/* A blob's place is 0 if it is left out, and otherwise its offset plus one of these. */
enum hx_blob_home { HX_BLOB_IN_PROGRAM = 1, HX_BLOB_IN_DEBUG_FILE = 2 };

enum hx_encoding_flag { HX_ENCODING_PACKED = 1, HX_SCALES_IN_BLOB = 2, HX_SCALES_HAVE_MULTIPLIERS = 4 };

/* A leaf's role is an hx_role, or one of these for a narrow constant. */
enum hx_stored_role { HX_NARROW_FLOAT16 = 5, HX_NARROW_BFLOAT16 = 6, HX_NARROW_MEETS_BFLOAT16 = 7 };

/* Sections appear in this order, and each refers only to earlier sections. */
enum hx_section {
    HX_SECTION_TEXTS = 1,
    HX_SECTION_BLOBS = 2,
    HX_SECTION_ENCODINGS = 3,
    HX_SECTION_SOURCES = 4,
    HX_SECTION_CONTEXTS = 5,
    HX_SECTION_METHODS = 6,
    HX_SECTION_NOTES = 7,
    HX_SECTION_ROUNDINGS = 8,
    HX_SECTION_GUARDS = 9,
    HX_SECTION_ATTACHMENTS = 10,
    HX_SECTION_SOCS = 11,
    HX_SECTION_END = 12
};

enum hx_guard_flag {
    HX_GUARD_CHECKED = 1,
    HX_GUARD_NAN = 2,
    HX_GUARD_INFINITY = 4,
    HX_GUARD_CLIPPED = 8,
    HX_GUARD_DIVISOR = 16
};

static inline uint64_t hx_structure_checksum(const hx_file_header *header, const void *structure) {
    return hx_hash(structure, header->structure_size, hx_hash(header, offsetof(hx_file_header, checksum), 0));
}

/* The kinds of opaque node in a file. A foreign partition, imported from ExecuTorch, has no body. */
enum hx_stored_opaque {
    HX_STORED_PARTITION = 0,
    HX_STORED_CUSTOM_OP = 1,
    HX_STORED_FOREIGN_PARTITION = 2,
    HX_STORED_PARTITION_WITH_LENGTHS = 3
};

#endif
