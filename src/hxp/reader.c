#include "hxp/reader.h"

bool hx_reader_expect(hx_reader *r, bool holds, const char *what) {
    if (!holds && hx_reader_ok(r))
        r->status = hx_fail(r->error, HX_BAD_FILE, "the program is malformed (%s): compile it again", what);
    return hx_reader_ok(r);
}

void *hx_reader_alloc(hx_reader *r, size_t count, size_t size) {
    if (!hx_reader_ok(r)) return NULL;
    void *memory = hx_arena_alloc(&r->module->ir.arena, count, size);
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
    const float *floats = bytes ? hx_arena_copy(&r->module->ir.arena, bytes, count, sizeof(float)) : NULL;
    if (bytes && !floats) r->status = hx_fail_memory(r->error);
    return floats;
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
