/* Copies parts from their files into a new one. Only each part's table of blobs is rewritten, so nothing is lost. */
#include "hxp/reader.h"
#include "hxp/writer/container.h"

typedef struct joiner {
    hx_arena arena;
    hx_bulk_list bulk;
    HX_LIST(const hx_bulk *) entries; /* those of every part's table of blobs, in order */
    bool lacks_debug_data;
} joiner;

static hx_status add_blob(joiner *j, const hx_part_source *source, hx_stored_blob blob, hx_error *error) {
    hx_bulk wanted = {blob.data, blob.is_in_debug_file ? source->debug_file : source->part->file, blob.size, blob.hash,
                      .is_read = blob.data && !blob.is_in_debug_file};
    hx_bulk *entry = hx_add_bulk(&j->bulk, wanted);
    if (!entry || !HX_PUSH(&j->arena, &j->entries, entry)) return hx_fail_memory(error);
    if (entry->hash != blob.hash)
        return hx_fail(error, HX_BAD_FILE, "the program's data is corrupt (a checksum is wrong): copy it again");
    entry->home = entry->is_read ? HX_BLOB_IN_PROGRAM : blob.is_in_debug_file ? HX_BLOB_IN_DEBUG_FILE : 0;
    j->lacks_debug_data |= blob.is_in_debug_file && !blob.data;
    return HX_OK;
}

static hx_status add_blobs(joiner *j, const hx_part_source *source, hx_error *error) {
    hx_reader r = hx_reader_of(&j->arena, source->part, error);
    for (hx_stored_section section = {0}; hx_next_section(&r, source->part, &section);) {
        for (size_t i = 0; section.id == HX_SECTION_BLOBS && i < section.count; i++) {
            hx_stored_blob blob = hx_read_blob_entry(&r, source->part, source->debug_file);
            HX_TRY(r.status);
            HX_TRY(add_blob(j, source, blob, error));
        }
    }
    return r.status;
}

/* Returns the entries after this part's. */
static const hx_bulk *const *copy_structure(joiner *j, const hx_part *part, const hx_bulk *const *entries,
                                            hx_buffer *out) {
    hx_reader r = hx_reader_of(&j->arena, part, NULL);
    for (hx_stored_section section = {0}; hx_next_section(&r, part, &section);) {
        if (section.id != HX_SECTION_BLOBS) {
            hx_put_section(out, section.id, section.count, section.start, (size_t)(section.end - section.start));
            continue;
        }
        hx_buffer table = {.host = out->host};
        for (size_t i = 0; i < section.count; i++) hx_put_blob_entry(&table, *entries++);
        hx_put_section(out, section.id, section.count, table.data, table.size);
        out->failed |= table.failed;
        hx_buffer_free(&table);
    }
    return entries;
}

static hx_status join(joiner *j, const hx_part_source *sources, size_t count, hx_output_file *file,
                      hx_debug_output *debug, hx_error *error) {
    hx_part_image *images = HX_NEW(&j->arena, hx_part_image, count);
    if (!images) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) HX_TRY(add_blobs(j, &sources[i], error));
    hx_lay_out_bulk(&j->bulk, j->lacks_debug_data || debug->path);

    const hx_bulk *const *entries = j->entries.items;
    for (size_t i = 0; i < count; i++) {
        const hx_part *part = sources[i].part;
        images[i] = (hx_part_image){{.host = j->arena.host}, part->header.version, part->header.flags};
        entries = copy_structure(j, part, entries, &images[i].structure);
    }
    hx_status status = hx_write_container(images, count, &j->bulk, file, j->lacks_debug_data ? NULL : debug, error);
    for (size_t i = 0; i < count; i++) hx_buffer_free(&images[i].structure);
    return status;
}

hx_status hx_write_parts(const hx_host *host, const hx_part_source *sources, size_t count, hx_output_file *file,
                         hx_debug_output *debug, hx_error *error) {
    joiner j = {.arena.host = host, .bulk.arena = &j.arena};
    hx_status status = join(&j, sources, count, file, debug, error);
    hx_arena_free(&j.arena);
    return status;
}
