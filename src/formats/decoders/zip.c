#include "formats/decoders/zip.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/limits.h"
#include "base/number.h"

enum { LOCAL_HEADER_SIZE = 30, DIRECTORY_HEADER_SIZE = 46, END_SIZE = 22, LOCATOR_SIZE = 20, END64_SIZE = 56 };
enum { METHOD_STORED = 0, METHOD_DEFLATED = 8 };
enum { ZIP64_FIELD = 1, FLAG_ENCRYPTED = 1, MAX_NAME = 1024, MAX_DEFLATE_RATIO = 1032 };
enum { CHUNK_SIZE = 4 << 20 }; /* how much of an entry is in memory at a time, while it is inflated or checked */

void hx_unpacked_free(hx_unpacked *unpacked) {
    for (size_t i = 0; i < unpacked->inflated.count; i++) hx_blob_release(unpacked->inflated.items[i]);
    hx_arena_free(&unpacked->arena);
}

uint64_t hx_little_endian(const uint8_t *bytes, size_t size) {
    uint64_t number = 0;
    while (size-- > 0) number = number << 8 | bytes[size];
    return number;
}

static bool holds(hx_span bytes, uint64_t offset, uint64_t size) {
    return offset <= bytes.size && size <= bytes.size - offset;
}

/* The record at `offset`, if it fits and starts with this signature. */
static const uint8_t *record_at(hx_span bytes, uint64_t offset, size_t size, const char *signature) {
    return holds(bytes, offset, size) && memcmp(bytes.data + offset, signature, 4) == 0 ? bytes.data + offset : NULL;
}

bool hx_looks_like_zip(hx_span bytes) { return record_at(bytes, 0, 4, "PK\3\4") || record_at(bytes, 0, 4, "PK\5\6"); }

static hx_status damaged_directory(hx_error *error) {
    return hx_fail(error, HX_BAD_FILE, "the archive is corrupt: its zip directory is damaged; copy or export it again");
}

static hx_status find_directory(hx_span bytes, uint64_t *out_offset, uint64_t *out_count, hx_error *error) {
    const uint8_t *end = NULL;
    size_t at = 0;
    for (size_t comment = 0; !end && comment <= UINT16_MAX && comment + END_SIZE <= bytes.size; comment++) {
        at = bytes.size - END_SIZE - comment;
        end = record_at(bytes, at, END_SIZE, "PK\5\6");
        /* A truncated file may still hold the end record of a nested archive. So accept a record only if its comment
         * field ends exactly at the end of the file. */
        if (end && hx_little_endian(end + 20, 2) != comment) end = NULL;
    }
    if (!end)
        return hx_fail(error, HX_BAD_FILE,
                       "the archive is truncated: it ends after %zu bytes, before its zip directory; copy or export "
                       "it again",
                       bytes.size);
    *out_count = hx_little_endian(end + 10, 2);
    *out_offset = hx_little_endian(end + 16, 4);

    const uint8_t *locator = at >= LOCATOR_SIZE ? record_at(bytes, at - LOCATOR_SIZE, LOCATOR_SIZE, "PK\6\7") : NULL;
    if (locator) {
        const uint8_t *end64 = record_at(bytes, hx_little_endian(locator + 8, 8), END64_SIZE, "PK\6\6");
        if (!end64) return damaged_directory(error);
        *out_count = hx_little_endian(end64 + 32, 8);
        *out_offset = hx_little_endian(end64 + 48, 8);
    }
    return *out_count <= bytes.size / DIRECTORY_HEADER_SIZE ? HX_OK : damaged_directory(error);
}

/* In zip64, a size or offset too large for the header has all bits set there, and its real value is in an extra
 * field. */
static bool widen_entry(hx_zip_entry *entry, const uint8_t *extra, size_t size) {
    while (size >= 4) {
        size_t length = hx_little_endian(extra + 2, 2);
        if (length > size - 4) return false;
        if (hx_little_endian(extra, 2) == ZIP64_FIELD) {
            uint64_t *numbers[] = {&entry->size, &entry->packed_size, &entry->header_offset};
            size_t used = 0;
            for (size_t i = 0; i < HX_COUNT(numbers); i++) {
                if (*numbers[i] != UINT32_MAX) continue;
                if (used + 8 > length) return false;
                *numbers[i] = hx_little_endian(extra + 4 + used, 8);
                used += 8;
            }
        }
        extra += 4 + length;
        size -= 4 + length;
    }
    return true;
}

static hx_status read_directory_entry(hx_zip *zip, uint64_t *offset, hx_zip_entry *entry, hx_error *error) {
    const uint8_t *header = record_at(zip->bytes, *offset, DIRECTORY_HEADER_SIZE, "PK\1\2");
    if (!header) return damaged_directory(error);
    size_t name_size = hx_little_endian(header + 28, 2), extra_size = hx_little_endian(header + 30, 2);
    size_t size = DIRECTORY_HEADER_SIZE + name_size + extra_size + hx_little_endian(header + 32, 2);
    if (!holds(zip->bytes, *offset, size)) return damaged_directory(error);
    if (hx_little_endian(header + 8, 2) & FLAG_ENCRYPTED)
        return hx_fail(error, HX_BAD_FILE, "the archive is encrypted; decrypt it first");
    *offset += size;

    const uint8_t *name = header + DIRECTORY_HEADER_SIZE;
    *entry = (hx_zip_entry){.name = hx_arena_text(&zip->owner->arena, (const char *)name, name_size),
                            .method = (unsigned)hx_little_endian(header + 10, 2),
                            .checksum = (uint32_t)hx_little_endian(header + 16, 4),
                            .packed_size = hx_little_endian(header + 20, 4),
                            .size = hx_little_endian(header + 24, 4),
                            .header_offset = hx_little_endian(header + 42, 4)};
    if (!entry->name) return hx_fail_memory(error);
    return widen_entry(entry, name + name_size, extra_size) ? HX_OK : damaged_directory(error);
}

/* macOS adds a folder of its own to what it compresses, with a file named after each real one. */
static bool is_finder_metadata(const hx_zip_entry *entry) {
    return strncmp(entry->name, "__MACOSX/", strlen("__MACOSX/")) == 0;
}

/* PyTorch puts everything in a folder named after the file, as it was called when saved. */
static size_t common_folder_length(const hx_zip *zip) {
    const char *first = zip->entry_count ? zip->entries[0].name : "", *slash = strchr(first, '/');
    if (!slash) return 0;
    size_t length = (size_t)(slash - first) + 1;
    for (size_t i = 1; i < zip->entry_count; i++)
        if (strncmp(zip->entries[i].name, first, length) != 0) return 0;
    return length;
}

/* Guards against zip bombs. Entries may overlap or be archives themselves, so the sizes of all entries at every level
 * are added up and compared with the size of the outermost file. */
static hx_status check_expansion(const hx_zip *zip, hx_error *error) {
    hx_unpacked *owner = zip->owner;
    if (!owner->file_size) owner->file_size = zip->bytes.size;
    for (size_t i = 0; i < zip->entry_count; i++) {
        owner->entry_bytes += HX_MIN(zip->entries[i].size, UINT64_MAX / 2);
        if (owner->entry_bytes > HX_MAX_UNPACKED_BYTES + HX_MAX_EXPANSION * owner->file_size)
            return hx_fail(error, HX_UNSUPPORTED,
                           "the archive unpacks to over the limit of %" PRIu64
                           " MB and %d times its size; save it without compression",
                           HX_MAX_UNPACKED_BYTES / HX_MEGABYTE, HX_MAX_EXPANSION);
    }
    return HX_OK;
}

hx_status hx_zip_open(hx_unpacked *owner, hx_span bytes, hx_zip *out, hx_error *error) {
    *out = (hx_zip){.owner = owner, .bytes = bytes, .by_name.arena = &owner->arena, .verifies = true};
    uint64_t offset = 0, count = 0;
    HX_TRY(find_directory(bytes, &offset, &count, error));
    out->entries = HX_NEW(&owner->arena, hx_zip_entry, count);
    if (!out->entries) return hx_fail_memory(error);
    for (uint64_t i = 0; i < count; i++) {
        hx_zip_entry *entry = &out->entries[out->entry_count];
        HX_TRY(read_directory_entry(out, &offset, entry, error));
        out->entry_count += !is_finder_metadata(entry);
    }
    HX_TRY(check_expansion(out, error));

    size_t folder = common_folder_length(out);
    for (size_t i = 0; i < out->entry_count; i++) {
        hx_zip_entry *entry = &out->entries[i];
        entry->path = entry->name;
        entry->name += folder;
        if (!hx_table_put_text(&out->by_name, entry->name, entry)) return hx_fail_memory(error);
    }
    return HX_OK;
}

hx_zip_entry *hx_zip_find(const hx_zip *zip, const char *format, ...) {
    char name[MAX_NAME];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    return length >= 0 && length < MAX_NAME ? hx_table_get_text(&zip->by_name, name) : NULL;
}

static hx_status damaged_entry(const hx_zip_entry *entry, const char *fault, hx_error *error) {
    return hx_fail(error, HX_BAD_FILE, "the archive is corrupt: %s %s; copy or export it again", entry->name, fault);
}

static void *zlib_allocate(void *host, unsigned count, unsigned size) { return hx_alloc(host, count, size); }
static void zlib_free(void *host, void *memory) { hx_free(host, memory); }

/* Inflates `*bytes`, and points `*bytes` at the result. */
static hx_status inflate_entry(hx_unpacked *owner, const hx_zip_entry *entry, hx_span *bytes, hx_error *error) {
    if (entry->size / MAX_DEFLATE_RATIO > bytes->size) return damaged_entry(entry, "has an impossible size", error);
    bool spills = owner->saves_memory && entry->size > CHUNK_SIZE;
    hx_blob *blob = (spills ? hx_blob_create_pageable : hx_blob_create)(owner->arena.host, entry->size);
    if (!blob)
        return hx_fail(error, HX_NO_MEMORY, "out of memory: %s unpacks to %" PRIu64 " MB", entry->name,
                       entry->size / HX_MEGABYTE);
    if (!HX_PUSH(&owner->arena, &owner->inflated, blob)) {
        hx_blob_release(blob);
        return hx_fail_memory(error);
    }
    z_stream stream = {.next_in = bytes->data,
                       .next_out = blob->data,
                       .zalloc = zlib_allocate,
                       .zfree = zlib_free,
                       .opaque = (void *)owner->arena.host};
    int result = inflateInit2(&stream, -MAX_WBITS);
    while (result == Z_OK) {
        stream.avail_in = (uInt)HX_MIN(bytes->size - stream.total_in, UINT_MAX);
        stream.avail_out = (uInt)HX_MIN(blob->size - stream.total_out, CHUNK_SIZE);
        result = inflate(&stream, Z_NO_FLUSH);
        hx_blob_page_out(bytes->blob, bytes->data, stream.total_in);
        hx_blob_page_out(blob, blob->data, stream.total_out);
    }
    bool whole = result == Z_STREAM_END && stream.total_out == blob->size;
    inflateEnd(&stream);
    if (result == Z_MEM_ERROR) return hx_fail_memory(error);
    if (!whole) return damaged_entry(entry, "does not decompress", error);
    *bytes = (hx_span){blob->data, blob->size, blob};
    return HX_OK;
}

static uLong checksum(hx_span bytes) {
    uLong sum = 0;
    for (size_t done = 0; done < bytes.size; done += CHUNK_SIZE) {
        size_t size = HX_MIN(bytes.size - done, CHUNK_SIZE);
        sum = crc32_z(sum, bytes.data + done, size);
        hx_blob_page_out(bytes.blob, bytes.data + done, size);
    }
    return sum;
}

hx_status hx_zip_read(const hx_zip *zip, hx_zip_entry *entry, hx_error *error) {
    if (entry->contents.blob) return HX_OK;
    const uint8_t *header = record_at(zip->bytes, entry->header_offset, LOCAL_HEADER_SIZE, "PK\3\4");
    if (!header) return damaged_entry(entry, "has no header", error);
    uint64_t start =
        entry->header_offset + LOCAL_HEADER_SIZE + hx_little_endian(header + 26, 2) + hx_little_endian(header + 28, 2);
    if (!holds(zip->bytes, start, entry->packed_size)) return damaged_entry(entry, "runs past the end", error);

    hx_span bytes = {zip->bytes.data + start, entry->packed_size, zip->bytes.blob};
    if (entry->method == METHOD_DEFLATED)
        HX_TRY(inflate_entry(zip->owner, entry, &bytes, error));
    else if (entry->method != METHOD_STORED)
        return hx_fail(error, HX_BAD_FILE, "%s is compressed by zip method %u; only deflate can be read", entry->name,
                       entry->method);
    if (bytes.size != entry->size) return damaged_entry(entry, "has two different sizes", error);

    /* PyTorch writes zero when told not to compute checksums. */
    if (zip->verifies && entry->checksum != 0 && checksum(bytes) != entry->checksum)
        return damaged_entry(entry, "fails its checksum", error);
    entry->contents = bytes;
    return HX_OK;
}

hx_status hx_zip_read_within(const hx_zip *zip, hx_zip_entry *entry, uint64_t most_bytes, hx_error *error) {
    if (entry->size <= most_bytes) return hx_zip_read(zip, entry, error);
    return hx_fail(error, HX_UNSUPPORTED, "%s is over the limit of %" PRIu64 " MB; export the model in parts",
                   entry->name, most_bytes / HX_MEGABYTE);
}
