/* Finds the parts of a file, without reading their graphs. */
#include <inttypes.h>
#include <limits.h>

#include "hxp/program_file.h"
#include "hxp/reader.h"

bool hx_is_program_file(const void *data, size_t size) {
    return size >= sizeof HX_PROGRAM_MAGIC - 1 && memcmp(data, HX_PROGRAM_MAGIC, sizeof HX_PROGRAM_MAGIC - 1) == 0;
}

static hx_status check_start(const hx_blob *file, hx_error *error) {
    if (!hx_is_program_file(file->data, file->size)) {
        bool is_zip = file->size >= 4 && memcmp(file->data, "PK\3\4", 4) == 0;
        return hx_fail(error, HX_BAD_FILE, "%s: make one with `hexcast compile MODEL -o PROGRAM.hxp`",
                       is_zip       ? "this is an archive such as a .pt2, not a hexcast program"
                       : file->size ? "this is not a hexcast program"
                                    : "the file is empty, so it is not a hexcast program");
    }
    return HX_OK;
}

/* `offset` is within the file. */
static hx_status read_header(const hx_blob *file, size_t offset, hx_part *part, hx_error *error) {
    hx_file_header *header = &part->header;
    if (file->size - offset < sizeof *header)
        return hx_fail(error, HX_BAD_FILE, "the program is truncated, within its header: copy or compile it again");
    memcpy(header, (const char *)file->data + offset, sizeof *header);
    offset += sizeof *header;
    part->structure = (const unsigned char *)file->data + offset;
    if (header->version > HX_FORMAT_VERSION)
        return hx_fail(error, HX_VERSION_SKEW,
                       "the program has format version %" PRIu32 ", and hexcast %s reads up to %d: upgrade hexcast",
                       header->version, hx_version(), HX_FORMAT_VERSION);
    if (header->file_size > file->size)
        return hx_fail(error, HX_BAD_FILE,
                       "the program is truncated, with %zu of its %" PRIu64 " bytes: copy or compile it again",
                       file->size, header->file_size);
    if (header->data_offset > header->file_size || header->data_offset < offset ||
        header->data_offset % HX_BULK_ALIGNMENT || header->structure_size > header->data_offset - offset ||
        header->checksum != hx_structure_checksum(header, part->structure))
        return hx_fail(error, HX_BAD_FILE, "the program is corrupt (a checksum is wrong): copy or compile it again");
    return HX_OK;
}

static hx_status read_socs(hx_arena *arena, hx_part *part, hx_error *error) {
    hx_reader r = hx_reader_of(arena, part, error);
    for (hx_stored_section section = {0}; hx_next_section(&r, part, &section);) {
        if (section.id != HX_SECTION_SOCS) continue;
        part->socs.items = hx_reader_alloc(&r, section.count, sizeof(hx_soc));
        while (part->socs.count < section.count && hx_reader_ok(&r)) {
            hx_soc *soc = &part->socs.items[part->socs.count++];
            soc->name = hx_read_inline_text(&r);
            soc->id = (int)hx_read_number(&r, INT_MAX);
            soc->htp_version = (int)hx_read_number(&r, INT_MAX);
            soc->vtcm_mb = (int)hx_read_number(&r, INT_MAX);
        }
    }
    return r.status;
}

hx_status hx_list_parts(hx_arena *arena, hx_blob *file, hx_parts *out, hx_error *error) {
    *out = (hx_parts){0};
    HX_TRY(check_start(file, error));
    for (size_t offset = 0;;) {
        hx_part part = {file};
        HX_TRY(read_header(file, offset, &part, error));
        HX_TRY(read_socs(arena, &part, error));
        part.first_checksum = out->count ? out->items[0].first_checksum : part.header.checksum;
        if (!HX_PUSH(arena, out, part)) return hx_fail_memory(error);
        if (!(part.header.flags & HX_FILE_HAS_NEXT_PART)) return HX_OK;
        offset += sizeof part.header + part.header.structure_size;
    }
}
