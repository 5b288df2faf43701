/* Offsets point forwards, so each object is written before its children, and patched as they are placed. */
#include "executorch/flat_writer.h"

#include "base/number.h"
#include "import/pte/flat.h"

/* Vectors are aligned to 8 bytes, since a vector of bytes may hold another FlatBuffer. */
enum { ALIGNMENT = 8, ENTRY_WIDTH = 2 };

struct hx_flat_object {
    bool is_table;
    HX_LIST(hx_flat_field) fields; /* a table's fields, or a vector's items */
    const void *bytes;
    size_t byte_count;
};

static hx_flat_object *new_object(hx_flat_writer *w, hx_flat_object fields) {
    hx_flat_object *object = hx_arena_copy(w->arena, &fields, 1, sizeof fields);
    w->failed |= !object;
    return object;
}

static void add_field(hx_flat_writer *w, hx_flat_object *object, hx_flat_field field) {
    if (field.child) field.width = HX_FLAT_OFFSET_WIDTH;
    if (field.width && (!object || !HX_PUSH(w->arena, &object->fields, field))) w->failed = true;
}

hx_flat_object *hx_flat_new_table(hx_flat_writer *w, const hx_flat_field *fields, size_t count) {
    hx_flat_object *table = new_object(w, (hx_flat_object){.is_table = true});
    for (size_t i = 0; i < count; i++) add_field(w, table, fields[i]);
    return table;
}

hx_flat_object *hx_flat_new_list(hx_flat_writer *w) { return new_object(w, (hx_flat_object){0}); }

void hx_flat_append(hx_flat_writer *w, hx_flat_object *list, const hx_flat_object *child) {
    add_field(w, list, (hx_flat_field){.child = child});
}

hx_flat_object *hx_flat_new_numbers(hx_flat_writer *w, const int64_t *numbers, size_t count, size_t width) {
    hx_flat_object *vector = hx_flat_new_list(w);
    for (size_t i = 0; i < count; i++) add_field(w, vector, (hx_flat_field){0, width, (uint64_t)numbers[i]});
    return vector;
}

hx_flat_object *hx_flat_new_bytes(hx_flat_writer *w, const void *bytes, size_t count) {
    return new_object(w, (hx_flat_object){.bytes = bytes, .byte_count = count});
}

void hx_put_little_endian(hx_buffer *out, size_t at, uint64_t number, size_t width) {
    for (size_t i = 0; !out->failed && i < width; i++) out->data[at + i] = (char)(number >> 8 * i);
}

static void append_number(hx_buffer *out, uint64_t number, size_t width) {
    static const uint64_t zero = 0;
    hx_buffer_append(out, &zero, width);
    hx_put_little_endian(out, out->size - width, number, width);
}

/* Pads until what follows a table's or vector's first four bytes is aligned. */
static void align_contents(hx_buffer *out) {
    append_number(out, 0, (ALIGNMENT - (out->size + HX_FLAT_OFFSET_WIDTH) % ALIGNMENT) % ALIGNMENT);
}

/* A field's offset from the start of its object. Each field is aligned to its width. */
static size_t field_offset(size_t previous_end, const hx_flat_field *field) {
    return HX_FLAT_OFFSET_WIDTH + hx_round_up(previous_end - HX_FLAT_OFFSET_WIDTH, field->width);
}

static size_t put_vtable(hx_buffer *out, const hx_flat_object *table) {
    enum { HEADER_ENTRIES = 2 };
    size_t entries = HEADER_ENTRIES, end = HX_FLAT_OFFSET_WIDTH;
    for (size_t i = 0; i < table->fields.count; i++)
        entries = HX_MAX(entries, HEADER_ENTRIES + (size_t)table->fields.items[i].slot + 1);
    align_contents(out);
    size_t at = out->size;
    for (size_t i = 0; i < entries; i++) append_number(out, i ? 0 : entries * ENTRY_WIDTH, ENTRY_WIDTH);
    for (size_t i = 0; i < table->fields.count; i++) {
        const hx_flat_field *field = &table->fields.items[i];
        size_t offset = field_offset(end, field);
        hx_put_little_endian(out, at + (HEADER_ENTRIES + (size_t)field->slot) * ENTRY_WIDTH, offset, ENTRY_WIDTH);
        end = offset + field->width;
    }
    hx_put_little_endian(out, at + ENTRY_WIDTH, end, ENTRY_WIDTH);
    return at;
}

static void put_object(hx_buffer *out, const hx_flat_object *object, size_t link) {
    size_t vtable = object->is_table ? put_vtable(out, object) : 0;
    align_contents(out);
    size_t at = out->size;
    hx_put_little_endian(out, link, at - link, HX_FLAT_OFFSET_WIDTH);
    append_number(out, object->is_table ? at - vtable : object->fields.count + object->byte_count,
                  HX_FLAT_OFFSET_WIDTH);
    for (size_t i = 0; i < object->fields.count && !out->failed; i++) {
        const hx_flat_field *field = &object->fields.items[i];
        append_number(out, 0, at + field_offset(out->size - at, field) - out->size);
        append_number(out, field->number, field->width);
    }
    if (object->bytes) {
        hx_buffer_append(out, object->bytes, object->byte_count);
        append_number(out, 0, 1);
    }
    for (size_t i = 0, end = HX_FLAT_OFFSET_WIDTH; i < object->fields.count; i++) {
        const hx_flat_field *field = &object->fields.items[i];
        size_t offset = field_offset(end, field);
        if (field->child) put_object(out, field->child, at + offset);
        end = offset + field->width;
    }
}

hx_status hx_flat_lay_out(const hx_flat_writer *w, const hx_flat_object *root, hx_buffer *out, hx_error *error) {
    if (!w->failed) put_object(out, root, 0);
    return w->failed || out->failed ? hx_fail_memory(error) : HX_OK;
}
