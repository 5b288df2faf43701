/* A program's file has one part for each kind of chip that it was compiled for, and a part is a whole program. A file
 * for one chip, or for the CPU, has one part. */
#ifndef HX_HXP_PART_H
#define HX_HXP_PART_H

#include "hxp/layout.h"
#include "ir/module.h"

typedef struct hx_part {
    hx_blob *file; /* not retained */
    hx_file_header header;
    const unsigned char *structure;
    uint64_t first_checksum; /* of the file's first part, by which its debug file knows it */
    hx_socs socs;            /* empty for the CPU, and in format 1 */
} hx_part;

typedef HX_LIST(hx_part) hx_parts;

#endif
