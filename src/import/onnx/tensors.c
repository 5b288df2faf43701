#include "import/onnx/tensors.h"

#include <string.h>

#include "import/onnx/types.h"

enum { DIMS = 1, DATA_TYPE, SEGMENT, FLOATS, INT32S, INT64S = 7, NAME, RAW_DATA, DOUBLES, DATA_LOCATION = 14 };
enum { SPARSE_VALUES = 1, SPARSE_INDICES, SPARSE_DIMS };

#define CORRUPT "does not have as many numbers as its shape: the file is corrupt"

static void read_shape(hx_proto_reader *r, hx_message message, uint32_t number, hx_stored *stored) {
    hx_shape *shape = &stored->type.shape;
    *shape = (hx_shape){0};
    HX_EACH_NUMBER(r, dim, message, number, 0) {
        if (shape->rank == HX_MAX_RANK)
            stored->problem = "has more than 8 axes";
        else
            shape->dims[shape->rank++] = (int64_t)dim.bits;
    }
    if (hx_shape_is_valid(shape))
        hx_shape_strides(shape, stored->layout.strides);
    else
        stored->problem = "has an impossible shape: the file is corrupt";
}

/* New memory that lasts as long as the archive. Its `data` is NULL if the reader fails. */
static hx_span new_bytes(hx_onnx_tensors *t, size_t size) {
    hx_unpacked *owner = &t->external.archive->unpacked;
    t->unpacked_bytes += size;
    if (t->unpacked_bytes > HX_MAX_UNPACKED_BYTES + HX_MAX_EXPANSION * owner->entry_bytes)
        hx_proto_fail(t->reader, HX_UNSUPPORTED, "its tensors unpack to more than %d times the size of its files",
                      HX_MAX_EXPANSION);
    hx_blob *blob = hx_proto_ok(t->reader) ? hx_blob_create(owner->arena.host, size) : NULL;
    if (blob && HX_PUSH(&owner->arena, &owner->inflated, blob)) return (hx_span){blob->data, size, blob};
    hx_proto_allocated(t->reader, false);
    hx_blob_release(blob);
    return (hx_span){0};
}

/* Reads the repeated field that holds a tensor of this dtype if it has no raw data. The result has the form of raw
 * data. It is empty unless it has `size` bytes. */
static hx_span read_typed(hx_onnx_tensors *t, hx_message tensor, hx_dtype dtype, size_t size) {
    hx_proto_reader *r = t->reader;
    uint32_t number = dtype == HX_F32 ? FLOATS : dtype == HX_F64 ? DOUBLES : dtype == HX_I64 ? INT64S : INT32S;
    size_t element = hx_dtype_size(dtype), width = number == FLOATS || number == DOUBLES ? element : 0, done = 0;
    hx_cursor first = {tensor, number};
    if (width && hx_next_field(r, &first) && first.bytes.size == size &&
        !hx_next_field(r, &(hx_cursor){first.rest, number}))
        return (hx_span){first.bytes.data, size, t->file};
    if (size > tensor.size * element) return (hx_span){0};
    hx_span bytes = new_bytes(t, size);
    HX_EACH_NUMBER(r, item, tensor, number, width) {
        if (done == size) return (hx_span){0};
        memcpy((uint8_t *)bytes.blob->data + done, &item.bits, element);
        done += element;
    }
    return done == size ? bytes : (hx_span){0};
}

/* Gives each 4-bit or 2-bit integer a byte. The first of a packed byte is in its lowest bits. */
static hx_span unpack(hx_onnx_tensors *t, hx_span packed, size_t count, const hx_onnx_type *type) {
    hx_span bytes = new_bytes(t, count);
    uint8_t *out = bytes.data ? bytes.blob->data : NULL;
    size_t bits = (size_t)type->bits;
    int mask = (1 << bits) - 1, sign = type->dtype == HX_I8 ? 1 << (bits - 1) : 0;
    for (size_t i = 0; out && i < count; i++)
        out[i] = (uint8_t)(((packed.data[i * bits / 8] >> (i * bits % 8) & mask) ^ sign) - sign);
    hx_blob_page_out(packed.blob, packed.data, packed.size);
    return bytes;
}

static void set_contents(hx_onnx_tensors *t, hx_stored *stored, hx_span contents) {
    hx_zip_entry *storage = hx_proto_alloc(t->reader, 1, sizeof *storage);
    if (storage) *storage = (hx_zip_entry){.size = contents.size, .contents = contents};
    stored->storage = storage;
}

static void read_contents(hx_onnx_tensors *t, hx_message tensor, const hx_onnx_type *type, hx_stored *stored) {
    hx_proto_reader *r = t->reader;
    size_t count = (size_t)hx_shape_count(&stored->type.shape);
    size_t size = type->bits ? (count * (size_t)type->bits + 7) / 8 : hx_type_bytes(&stored->type);
    hx_message raw = hx_field_bytes(r, tensor, RAW_DATA);
    hx_span contents = {raw.data, raw.size, t->file};
    if (size == 0)
        contents.size = 0;
    else if (hx_field_int(r, tensor, DATA_LOCATION))
        contents = hx_read_external(r, &t->external, tensor, stored->name, size);
    else if (raw.size == 0)
        contents = read_typed(t, tensor, type->dtype, size);
    if (contents.size != size)
        stored->problem = CORRUPT;
    else
        set_contents(t, stored, type->bits && size ? unpack(t, contents, count, type) : contents);
}

hx_stored *hx_onnx_read_tensor(hx_onnx_tensors *t, hx_message tensor) {
    hx_proto_reader *r = t->reader;
    hx_stored *stored = hx_proto_alloc(r, 1, sizeof *stored);
    if (!stored) return NULL;
    const hx_onnx_type *type = hx_onnx_type_of(hx_field_int(r, tensor, DATA_TYPE));
    *stored = (hx_stored){.name = hx_field_text(r, tensor, NAME), .type.dtype = type->dtype, .bits = type->bits};
    read_shape(r, tensor, DIMS, stored);
    if (!type->is_supported) {
        stored->problem = hx_arena_printf(r->arena, "is a %s tensor, which is not supported", type->name);
        hx_proto_allocated(r, stored->problem);
    }
    if (hx_field_bytes(r, tensor, SEGMENT).data) stored->problem = "is stored in segments, which is not supported";
    if (!stored->problem && hx_proto_ok(r)) read_contents(t, tensor, type, stored);
    return hx_proto_ok(r) ? stored : NULL;
}

/* The row-major position of a sparse tensor's value, or -1 if it is outside the tensor. `indices` has a position for
 * each value, or a row of coordinates. */
static int64_t position_of(const hx_stored *indices, const hx_shape *shape, int64_t index) {
    hx_shape flat = HX_SHAPE(hx_shape_count(shape));
    if (indices->type.shape.rank == 1) shape = &flat;
    int64_t position = 0, coordinate;
    for (int axis = 0; axis < shape->rank; axis++) {
        memcpy(&coordinate, indices->storage->contents.data + (index * shape->rank + axis) * 8, sizeof coordinate);
        if (coordinate < 0 || coordinate >= shape->dims[axis]) return -1;
        position = position * shape->dims[axis] + coordinate;
    }
    return position;
}

hx_stored *hx_onnx_read_sparse_tensor(hx_onnx_tensors *t, hx_message sparse) {
    hx_proto_reader *r = t->reader;
    hx_stored *stored = hx_onnx_read_tensor(t, hx_field_bytes(r, sparse, SPARSE_VALUES));
    const hx_stored *indices = hx_onnx_read_tensor(t, hx_field_bytes(r, sparse, SPARSE_INDICES));
    if (!stored || !indices) return NULL;
    if (stored->problem) return stored;
    int64_t count = hx_shape_count(&stored->type.shape);
    const uint8_t *values = stored->storage->contents.data;
    const hx_shape *shape = &stored->type.shape;
    read_shape(r, sparse, SPARSE_DIMS, stored);
    if (count > 0 && (indices->problem || indices->type.dtype != HX_I64 ||
                      (!hx_shape_equal(&indices->type.shape, &HX_SHAPE(count)) &&
                       !hx_shape_equal(&indices->type.shape, &HX_SHAPE(count, shape->rank)))))
        stored->problem = CORRUPT;
    if (stored->problem) return stored;

    hx_span dense = new_bytes(t, hx_type_bytes(&stored->type));
    if (!hx_proto_ok(r)) return NULL;
    memset(dense.blob->data, 0, dense.size);
    size_t element = hx_dtype_size(stored->type.dtype);
    for (int64_t i = 0; i < count && !stored->problem; i++) {
        int64_t position = position_of(indices, shape, i);
        if (position < 0)
            stored->problem = "has an index outside its shape: the file is corrupt";
        else
            memcpy((uint8_t *)dense.blob->data + (size_t)position * element, values + (size_t)i * element, element);
    }
    set_contents(t, stored, dense);
    return hx_proto_ok(r) ? stored : NULL;
}
