#include "hxp/reader.h"

bool hx_reader_expect(hx_reader *r, bool holds, const char *what) {
    if (!holds && hx_reader_ok(r))
        r->status = hx_fail(r->error, HX_BAD_FILE, "the program is malformed (%s): compile it again", what);
    return hx_reader_ok(r);
}

void *hx_reader_alloc(hx_reader *r, size_t count, size_t size) {
    if (!hx_reader_ok(r)) return NULL;
    void *memory = hx_arena_alloc(r->arena, count, size);
    if (!memory) r->status = hx_fail_memory(r->error);
    return memory;
}

const void *hx_read_bytes(hx_reader *r, uint64_t size) {
    if (!hx_reader_expect(r, size <= (uint64_t)(r->end - r->next), "a section ends early")) return NULL;
    r->next += size;
    return r->next - size;
}

uint64_t hx_read_number(hx_reader *r, uint64_t most) {
    uint64_t number = 0;
    for (int shift = 0; hx_reader_expect(r, shift < 64, "a number is too long"); shift += 7) {
        const unsigned char *byte = hx_read_bytes(r, 1);
        if (!byte) break;
        number |= (uint64_t)(*byte & 0x7F) << shift;
        if (*byte < 0x80) return hx_reader_expect(r, number <= most, "a number is out of range") ? number : 0;
    }
    return 0;
}

int64_t hx_read_signed(hx_reader *r, int64_t least, int64_t most) {
    uint64_t folded = hx_read_number(r, UINT64_MAX);
    int64_t number = (int64_t)(folded >> 1 ^ (0 - (folded & 1)));
    return hx_reader_expect(r, number >= least && number <= most, "a number is out of range") ? number : 0;
}

size_t hx_read_count(hx_reader *r) { return hx_read_number(r, (uint64_t)(r->end - r->next)); }

const float *hx_read_floats(hx_reader *r, uint64_t count) {
    const void *bytes = hx_read_bytes(r, count * sizeof(float));
    const float *floats = bytes ? hx_arena_copy(r->arena, bytes, count, sizeof(float)) : NULL;
    if (bytes && !floats) r->status = hx_fail_memory(r->error);
    return floats;
}

const char *hx_read_inline_text(hx_reader *r) {
    size_t length = hx_read_count(r);
    const char *bytes = hx_read_bytes(r, length);
    char *text = hx_reader_alloc(r, length + 1, 1);
    if (bytes && text) memcpy(text, bytes, length);
    return text;
}

const char *hx_read_optional_text(hx_reader *r) {
    uint64_t reference = hx_read_number(r, r->text_count);
    return reference ? r->texts[reference - 1] : NULL;
}

const char *hx_read_text(hx_reader *r) {
    const char *text = hx_read_optional_text(r);
    return hx_reader_expect(r, text != NULL, "a name is missing") ? text : "";
}

const hx_stored_blob *hx_read_optional_blob(hx_reader *r) {
    uint64_t reference = hx_read_number(r, r->blob_count);
    return reference ? &r->blobs[reference - 1] : NULL;
}

hx_stored_blob hx_read_blob(hx_reader *r) {
    const hx_stored_blob *blob = hx_read_optional_blob(r);
    return hx_reader_expect(r, blob, "some data is missing") && blob ? *blob : (hx_stored_blob){0};
}

hx_blob *hx_file_of(const hx_reader *r, const hx_stored_blob *blob) {
    return blob->is_in_debug_file ? r->module->debug_file : r->file;
}

hx_stored_blob hx_read_blob_entry(hx_reader *r, const hx_part *part, const hx_blob *debug_file) {
    hx_stored_blob blob = {0};
    blob.size = hx_read_number(r, UINT64_MAX);
    blob.hash = hx_read_number(r, UINT64_MAX);
    uint64_t place = hx_read_number(r, UINT64_MAX), home = place % HX_BLOB_ALIGNMENT, offset = place - home;
    blob.is_in_debug_file = home == HX_BLOB_IN_DEBUG_FILE;
    const hx_blob *file = blob.is_in_debug_file ? debug_file : part->file;
    if (!place || !file) return blob;
    uint64_t start = blob.is_in_debug_file ? sizeof(hx_debug_header) : part->header.data_offset;
    uint64_t room = (blob.is_in_debug_file ? file->size : part->header.file_size) - start;
    bool fits = (home == HX_BLOB_IN_PROGRAM || blob.is_in_debug_file) && offset <= room && blob.size <= room - offset;
    if (hx_reader_expect(r, fits, "data lies outside it")) blob.data = (const char *)file->data + start + offset;
    return blob;
}

hx_reader hx_reader_of(hx_arena *arena, const hx_part *part, hx_error *error) {
    return (hx_reader){.next = part->structure,
                       .end = part->structure + part->header.structure_size,
                       .error = error,
                       .arena = arena,
                       .file = part->file,
                       .version = part->header.version};
}

bool hx_next_section(hx_reader *r, const hx_part *part, hx_stored_section *section) {
    r->next = section->end ? section->end : part->structure;
    r->end = part->structure + part->header.structure_size;
    if (r->next == r->end || !hx_reader_ok(r)) return false;
    uint64_t id = hx_read_number(r, UINT32_MAX);
    size_t count = hx_read_count(r), size = hx_read_count(r);
    const unsigned char *start = hx_read_bytes(r, size);
    if (!start || !hx_reader_expect(r, id > section->id, "sections are out of order")) return false;
    *section = (hx_stored_section){id, count, start, start + size};
    r->next = section->start;
    r->end = section->end;
    return true;
}
