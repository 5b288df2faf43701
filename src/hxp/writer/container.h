/* The outer layer of a program's file: headers, the frames of sections, bulk data, and the debug file. */
#ifndef HX_HXP_WRITER_CONTAINER_H
#define HX_HXP_WRITER_CONTAINER_H

#include "base/buffer.h"
#include "hxp/program_file.h"
#include "hxp/writer/bulk.h"

/* A part that is ready to be written. */
typedef struct hx_part_image {
    hx_buffer structure;
    uint32_t version;
    uint32_t flags; /* those that describe the part; the container sets those that describe the file */
} hx_part_image;

void hx_put_number(hx_buffer *out, uint64_t number);
void hx_put_section(hx_buffer *structure, uint64_t id, size_t count, const void *entries, size_t size);
/* Call this once the blob has its place. */
void hx_put_blob_entry(hx_buffer *out, const hx_bulk *entry);

/* If `debug` is NULL, or has no path, the debug file is not written even if some blobs belong there. */
hx_status hx_write_container(const hx_part_image *parts, size_t count, const hx_bulk_list *bulk, hx_output_file *file,
                             hx_debug_output *debug, hx_error *error);
bool hx_is_debug_file(const hx_host *host, const char *path);

#endif
