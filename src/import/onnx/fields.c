#include "import/onnx/fields.h"

#include <pb_decode.h>
#include <string.h>

void hx_proto_fail(hx_proto_reader *r, hx_status code, const char *format, ...) {
    if (!hx_proto_ok(r)) return;
    va_list arguments;
    va_start(arguments, format);
    hx_error_vset(r->error, r->status = code, format, arguments);
    va_end(arguments);
}

bool hx_proto_allocated(hx_proto_reader *r, bool succeeded) {
    if (!succeeded) hx_proto_fail(r, HX_NO_MEMORY, "out of memory");
    return succeeded && hx_proto_ok(r);
}

bool hx_proto_spend(hx_proto_reader *r, uint64_t amount) {
    if (amount > r->allowance)
        hx_proto_fail(r, HX_UNSUPPORTED,
                      "with its functions inlined, the graph is over the limit for a file of its size");
    else
        r->allowance -= amount;
    return hx_proto_ok(r);
}

void *hx_proto_alloc(hx_proto_reader *r, size_t count, size_t size) {
    void *memory = hx_proto_spend(r, (uint64_t)count * size) ? hx_arena_alloc(r->arena, count, size) : NULL;
    return hx_proto_allocated(r, memory) ? memory : NULL;
}

static bool check(hx_proto_reader *r, bool is_well_formed) {
    if (!is_well_formed) hx_proto_fail(r, HX_BAD_FILE, "the ONNX file is corrupt or cut short");
    return hx_proto_ok(r);
}

static void advance(hx_message *message, const pb_istream_t *stream) {
    *message = (hx_message){message->data + message->size - stream->bytes_left, stream->bytes_left};
}

static bool read_number(pb_istream_t *stream, size_t width, uint64_t *out) {
    uint32_t narrow = 0;
    if (width != 4) return width ? pb_decode_fixed64(stream, out) : pb_decode_varint(stream, out);
    bool is_read = pb_decode_fixed32(stream, &narrow);
    *out = narrow;
    return is_read;
}

static bool read_value(pb_istream_t *stream, pb_wire_type_t wire_type, hx_cursor *field) {
    field->bits = 0;
    field->bytes = (hx_message){0};
    if (wire_type == PB_WT_VARINT) return read_number(stream, 0, &field->bits);
    if (wire_type == PB_WT_32BIT) return read_number(stream, 4, &field->bits);
    if (wire_type == PB_WT_64BIT) return read_number(stream, 8, &field->bits);
    uint64_t size;
    if (wire_type != PB_WT_STRING || !pb_decode_varint(stream, &size) || size > stream->bytes_left) return false;
    field->bytes = (hx_message){field->rest.data + field->rest.size - stream->bytes_left, size};
    return pb_read(stream, NULL, size);
}

bool hx_next_field(hx_proto_reader *r, hx_cursor *field) {
    while (field->rest.size > 0 && hx_proto_spend(r, HX_FIELD_COST)) {
        pb_istream_t stream = pb_istream_from_buffer(field->rest.data, field->rest.size);
        pb_wire_type_t wire_type;
        uint32_t number = 0;
        bool is_at_end;
        if (!check(r, pb_decode_tag(&stream, &wire_type, &number, &is_at_end) && number > 0 &&
                          read_value(&stream, wire_type, field)))
            break;
        advance(&field->rest, &stream);
        if (number == field->number) return true;
    }
    return false;
}

bool hx_next_number(hx_proto_reader *r, hx_cursor *field, size_t width) {
    while (field->packed.size == 0) {
        if (!hx_next_field(r, field)) return false;
        if (!field->bytes.data) return true;
        field->packed = field->bytes;
    }
    pb_istream_t stream = pb_istream_from_buffer(field->packed.data, field->packed.size);
    bool is_read = read_number(&stream, width, &field->bits);
    advance(&field->packed, &stream);
    return check(r, is_read) && hx_proto_spend(r, 1);
}

hx_message hx_field_bytes(hx_proto_reader *r, hx_message message, uint32_t number) {
    hx_message last = {0};
    HX_EACH_FIELD(r, field, message, number) last = field.bytes;
    return last;
}

int64_t hx_field_int(hx_proto_reader *r, hx_message message, uint32_t number) {
    uint64_t last = 0;
    HX_EACH_FIELD(r, field, message, number) last = field.bits;
    return (int64_t)last;
}

const char *hx_proto_text(hx_proto_reader *r, hx_arena *arena, hx_message text) {
    if (text.size == 0 || !hx_proto_spend(r, text.size)) return "";
    const char *copy = hx_arena_text(arena, (const char *)text.data, text.size);
    return hx_proto_allocated(r, copy) ? copy : "";
}

hx_message hx_field_entry(hx_proto_reader *r, hx_message message, uint32_t number, const char *key) {
    enum { KEY = 1, VALUE = 2 };
    hx_message value = {0};
    HX_EACH_FIELD(r, entry, message, number) {
        hx_message found = hx_field_bytes(r, entry.bytes, KEY);
        if (found.data && found.size == strlen(key) && memcmp(found.data, key, found.size) == 0)
            value = hx_field_bytes(r, entry.bytes, VALUE);
    }
    return value;
}
