#include "hxp/writer/container.h"

#include <unistd.h>

void hx_put_number(hx_buffer *out, uint64_t number) {
    unsigned char bytes[10];
    size_t size = 0;
    for (; number >= 0x80; number >>= 7) bytes[size++] = (unsigned char)(number | 0x80);
    bytes[size++] = (unsigned char)number;
    hx_buffer_append(out, bytes, size);
}

void hx_put_section(hx_buffer *structure, uint64_t id, size_t count, const void *entries, size_t size) {
    hx_put_number(structure, id);
    hx_put_number(structure, count);
    hx_put_number(structure, size);
    hx_buffer_append(structure, entries, size);
}

void hx_put_blob_entry(hx_buffer *out, const hx_bulk *entry) {
    hx_put_number(out, entry->size);
    hx_put_number(out, entry->hash);
    hx_put_number(out, entry->offset + (uint64_t)entry->home);
}

bool hx_is_debug_file(const hx_host *host, const char *path) {
    hx_blob *file;
    if (hx_blob_map_file(host, path, &file, NULL) != HX_OK) return false;
    size_t size = sizeof HX_DEBUG_FILE_MAGIC - 1;
    bool has_magic = file->size >= size && memcmp(file->data, HX_DEBUG_FILE_MAGIC, size) == 0;
    hx_blob_release(file);
    return has_magic;
}

static hx_status write_debug_file(const hx_bulk_list *bulk, uint64_t first_checksum, hx_debug_output *debug,
                                  hx_error *error) {
    if (access(debug->path, F_OK) == 0 && !hx_is_debug_file(bulk->arena->host, debug->path))
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "the program's debug file would replace %s: move that, or choose another output", debug->path);
    hx_debug_header header = hx_debug_header_for(first_checksum);
    HX_TRY(hx_output_open_with(&debug->file, debug->path, debug->options, error));
    debug->is_open = true;
    hx_output_write(&debug->file, &header, sizeof header);
    hx_write_bulk(bulk, HX_BLOB_IN_DEBUG_FILE, sizeof header, &debug->file);
    return HX_OK;
}

static hx_file_header header_for(const hx_part_image *part, bool is_last, uint64_t data_offset,
                                 const hx_bulk_list *bulk) {
    hx_file_header header = {.version = part->version,
                             .flags = part->flags & ~(uint32_t)(HX_FILE_HAS_DEBUG_FILE | HX_FILE_HAS_NEXT_PART),
                             .file_size = data_offset + bulk->sizes[HX_BLOB_IN_PROGRAM],
                             .structure_size = part->structure.size,
                             .data_offset = data_offset};
    memcpy(header.magic, HX_PROGRAM_MAGIC, sizeof header.magic);
    if (bulk->sizes[HX_BLOB_IN_DEBUG_FILE]) header.flags |= HX_FILE_HAS_DEBUG_FILE;
    if (!is_last) header.flags |= HX_FILE_HAS_NEXT_PART;
    header.checksum = hx_structure_checksum(&header, part->structure.data);
    return header;
}

hx_status hx_write_container(const hx_part_image *parts, size_t count, const hx_bulk_list *bulk, hx_output_file *file,
                             hx_debug_output *debug, hx_error *error) {
    uint64_t data_offset = 0, first_checksum = 0;
    for (size_t i = 0; i < count; i++) {
        if (parts[i].structure.failed) return hx_fail_memory(error);
        data_offset += sizeof(hx_file_header) + parts[i].structure.size;
    }
    data_offset = hx_round_up(data_offset, HX_BULK_ALIGNMENT);
    for (size_t i = 0; i < count; i++) {
        hx_file_header header = header_for(&parts[i], i + 1 == count, data_offset, bulk);
        if (i == 0) first_checksum = header.checksum;
        hx_output_write(file, &header, sizeof header);
        hx_output_write(file, parts[i].structure.data, parts[i].structure.size);
    }
    hx_write_bulk(bulk, HX_BLOB_IN_PROGRAM, data_offset, file);
    bool writes_debug_file = debug && debug->path && bulk->sizes[HX_BLOB_IN_DEBUG_FILE] && !file->failure;
    return writes_debug_file ? write_debug_file(bulk, first_checksum, debug, error) : HX_OK;
}
