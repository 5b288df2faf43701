#include "import/pt2/stored.h"

#include <string.h>

#include "base/limits.h"
#include "import/pt2/pickle.h"

enum { MOST_REPEATED_VISITS = 100000 };

void hx_stored_check(hx_stored *stored) {
    const hx_shape *shape = &stored->type.shape;
    if (!hx_shape_is_valid(shape)) {
        stored->problem = "has an impossible shape: the file is corrupt";
        return;
    }
    if (hx_shape_count(shape) == 0) return;
    int64_t last = stored->layout.offset;
    bool valid = last >= 0;
    for (int axis = 0; valid && axis < shape->rank; axis++) {
        int64_t stride = stored->layout.strides[axis], reach;
        valid = stride >= 0 && !__builtin_mul_overflow(stride, shape->dims[axis] - 1, &reach) &&
                !__builtin_add_overflow(last, reach, &last);
    }
    if (stored->storage->size == 0)
        stored->problem = HX_NO_DATA_PROBLEM;
    else if (!valid || (uint64_t)last >= stored->storage->size / hx_dtype_size(stored->type.dtype))
        stored->problem = "reaches beyond its data: the file is corrupt";
}

void hx_stored_extent(const hx_stored *stored, int64_t *out_first, int64_t *out_end) {
    *out_first = *out_end = 0;
    if (hx_shape_count(&stored->type.shape) == 0) return;
    *out_first = stored->layout.offset;
    *out_end = *out_first + 1;
    for (int axis = 0; axis < stored->type.shape.rank; axis++)
        *out_end += stored->layout.strides[axis] * (stored->type.shape.dims[axis] - 1);
}

/* The axes from this one on are row-major. */
static int first_dense_axis(const hx_stored *stored) {
    const hx_shape *shape = &stored->type.shape;
    int axis = shape->rank;
    while (axis > 0 &&
           (shape->dims[axis - 1] == 1 || stored->layout.strides[axis - 1] == hx_shape_span(shape, axis, shape->rank)))
        axis--;
    return axis;
}

hx_blob *hx_stored_copy(const hx_stored *stored, const hx_host *host) {
    hx_blob *blob = hx_blob_create(host, hx_type_bytes(&stored->type));
    if (!blob || blob->size == 0) return blob;
    const hx_shape *shape = &stored->type.shape;
    const hx_span *storage = &stored->storage->contents;
    int outer_rank = first_dense_axis(stored);
    size_t element = hx_dtype_size(stored->type.dtype);
    size_t run = (size_t)hx_shape_span(shape, outer_rank, shape->rank) * element;
    uint8_t *bytes = blob->data;
    int64_t index[HX_MAX_RANK] = {0}, position = stored->layout.offset;
    for (size_t done = 0; done < blob->size; done += run) {
        memcpy(bytes + done, storage->data + (size_t)position * element, run);
        int axis = outer_rank - 1;
        for (; axis >= 0 && index[axis] + 1 == shape->dims[axis]; axis--) {
            position -= index[axis] * stored->layout.strides[axis];
            index[axis] = 0;
        }
        if (axis < 0) break;
        index[axis]++;
        position += stored->layout.strides[axis];
    }
    if (stored->type.dtype == HX_BOOL)
        for (size_t i = 0; i < blob->size; i++) bytes[i] = bytes[i] != 0;
    hx_blob_page_out(storage->blob, storage->data, storage->size);
    return blob;
}

hx_status hx_stored_contents(const hx_stored *stored, const hx_host *host, hx_span *out, hx_error *error) {
    size_t element = hx_dtype_size(stored->type.dtype), size = hx_type_bytes(&stored->type);
    const hx_span *storage = &stored->storage->contents;
    /* A bool in a file could be any byte. */
    if (size > 0 && first_dense_axis(stored) == 0 && (uintptr_t)storage->data % element == 0 &&
        stored->type.dtype != HX_BOOL) {
        *out = (hx_span){storage->data + (size_t)stored->layout.offset * element, size, hx_blob_retain(storage->blob)};
        return HX_OK;
    }
    hx_blob *blob = hx_stored_copy(stored, host);
    if (!blob) return hx_fail_memory(error);
    *out = (hx_span){blob->data, blob->size, blob};
    return HX_OK;
}

typedef struct saved_reader {
    hx_zip zip;
    hx_stored_list *found;
    size_t visits_left; /* shared objects can make a small pickle a huge tree */
    hx_error *error;
} saved_reader;

static const hx_pickled *argument(const hx_pickled *call, size_t index) {
    static const hx_pickled absent = {.text = "", .arguments = &absent};
    return call->arguments && index < call->arguments->items.count ? call->arguments->items.items[index] : &absent;
}

static bool is_named(const hx_pickled *object, const char *prefix) {
    return strncmp(object->text, prefix, strlen(prefix)) == 0;
}

static bool read_dtype(const hx_pickled *name, hx_dtype *out) {
    static const char *const names[HX_DTYPE_COUNT] = {
        [HX_F32] = "torch.FloatStorage",  [HX_F16] = "torch.HalfStorage",  [HX_BF16] = "torch.BFloat16Storage",
        [HX_F64] = "torch.DoubleStorage", [HX_BOOL] = "torch.BoolStorage", [HX_I8] = "torch.CharStorage",
        [HX_U8] = "torch.ByteStorage",    [HX_I16] = "torch.ShortStorage", [HX_U16] = "torch.uint16",
        [HX_I32] = "torch.IntStorage",    [HX_I64] = "torch.LongStorage"};
    for (int dtype = 0; dtype < HX_DTYPE_COUNT; dtype++) {
        *out = (hx_dtype)dtype;
        if (strcmp(name->text, names[dtype]) == 0) return true;
    }
    return false;
}

static bool read_complex_dtype(const hx_pickled *name, hx_dtype *out) {
    *out = strcmp(name->text, "torch.ComplexFloatStorage") == 0 ? HX_F32 : HX_F64;
    return *out == HX_F32 || strcmp(name->text, "torch.ComplexDoubleStorage") == 0;
}

/* A number too large to double becomes one that the check refuses. */
static void view_as_real(hx_stored *stored) {
    hx_shape *shape = &stored->type.shape;
    stored->layout.strides[shape->rank] = 1;
    for (int axis = -1; axis < shape->rank; axis++) {
        int64_t *number = axis < 0 ? &stored->layout.offset : &stored->layout.strides[axis];
        if (__builtin_mul_overflow(*number, 2, number)) *number = -1;
    }
    shape->dims[shape->rank++] = 2;
}

static bool read_numbers(const hx_pickled *sequence, size_t count, int64_t *out) {
    if (sequence->kind != HX_PICKLED_SEQUENCE || sequence->items.count != count || count > HX_MAX_RANK) return false;
    for (size_t i = 0; i < count; i++) {
        if (sequence->items.items[i]->kind != HX_PICKLED_INT) return false;
        out[i] = sequence->items.items[i]->integer;
    }
    return true;
}

/* `call` holds (storage, offset, sizes, strides, ...); the storage is ("storage", its class, its key, ...). */
static hx_status read_strided(saved_reader *reader, const hx_pickled *call, bool names_dtype, hx_stored *stored) {
    const hx_pickled *storage = argument(call, 0), *sizes = argument(call, 2);
    hx_zip_entry *entry = hx_zip_find(&reader->zip, "data/%s", argument(storage, 2)->text);
    const hx_pickled *dtype = names_dtype ? argument(call, 6) : argument(storage, 1);
    bool is_complex = read_complex_dtype(dtype, &stored->type.dtype);
    if (!is_complex && !read_dtype(dtype, &stored->type.dtype)) {
        stored->problem = "has a dtype that is not supported";
    } else if (!entry || sizes->items.count + is_complex > HX_MAX_RANK ||
               !read_numbers(sizes, sizes->items.count, stored->type.shape.dims) ||
               !read_numbers(argument(call, 3), sizes->items.count, stored->layout.strides)) {
        stored->problem = "is malformed, or has too many axes";
    } else {
        HX_TRY(hx_zip_read(&reader->zip, entry, reader->error));
        stored->storage = entry;
        stored->type.shape.rank = (int)sizes->items.count;
        stored->layout.offset = argument(call, 1)->integer;
        if (is_complex) view_as_real(stored);
        hx_stored_check(stored);
    }
    return HX_OK;
}

static bool is_tensor(const hx_pickled *object) {
    return object->kind == HX_PICKLED_CALL &&
           (is_named(object, "torch._utils._rebuild_") || is_named(object, "torch._tensor._rebuild_from_type") ||
            is_named(object, "torch._export.serde.serialize._reconstruct_fake_tensor"));
}

static hx_status add_tensor(saved_reader *reader, const hx_pickled *call, const char *name) {
    hx_arena *arena = &reader->zip.owner->arena;
    hx_stored *stored = HX_NEW(arena, hx_stored, 1);
    if (!stored || !HX_PUSH(arena, reader->found, stored)) return hx_fail_memory(reader->error);
    stored->name = name;

    if (is_named(call, "torch._utils._rebuild_parameter")) call = argument(call, 0);
    /* A tensor with attributes of its own: (function, class, the function's arguments, attributes). */
    hx_pickled inner = {.text = argument(call, 0)->text, .arguments = argument(call, 2)};
    if (is_named(call, "torch._tensor._rebuild_from_type")) call = &inner;

    if (is_named(call, "torch._utils._rebuild_tensor"))
        return read_strided(reader, call, is_named(call, "torch._utils._rebuild_tensor_v3"), stored);
    bool has_no_data = is_named(call, "torch._utils._rebuild_meta_tensor") || is_named(call, "torch._export.");
    stored->problem = has_no_data ? HX_NO_DATA_PROBLEM
                                  : "is a sparse or quantized tensor, or of a tensor subclass; make it a plain tensor "
                                    "before export";
    return HX_OK;
}

static hx_status collect(saved_reader *reader, const hx_pickled *object, const char *name, int depth) {
    if (depth > HX_MAX_NESTING || reader->visits_left-- == 0)
        return hx_fail(reader->error, HX_UNSUPPORTED,
                       "a pickle is nested over the limit of %d levels, or repeats its parts endlessly",
                       HX_MAX_NESTING);
    if (is_tensor(object)) return add_tensor(reader, object, name);
    for (size_t i = 0; i < object->items.count; i++)
        HX_TRY(
            collect(reader, object->items.items[i], object->keys.count ? object->keys.items[i]->text : "", depth + 1));
    /* A named tuple has its fields in its arguments, and a data class in its state. */
    const hx_pickled *fields = object->state ? object->state : object->arguments;
    if (object->kind != HX_PICKLED_CALL || object->items.count > 0) return HX_OK;
    return collect(reader, fields, "", depth + 1);
}

hx_status hx_read_saved_tensors(hx_unpacked *owner, hx_span bytes, hx_stored_list *out, hx_error *error) {
    if (bytes.size == 0) return HX_OK;
    saved_reader reader = {.found = out, .error = error};
    HX_TRY(hx_zip_open(owner, bytes, &reader.zip, error));
    reader.zip.verifies = false; /* the archive around it has done so */
    hx_zip_entry *pickle = hx_zip_find(&reader.zip, "data.pkl");
    if (!pickle) return hx_fail(error, HX_BAD_FILE, "the archive is corrupt: saved tensors lack their data.pkl");
    HX_TRY(hx_zip_read_within(&reader.zip, pickle, HX_MAX_PICKLE_BYTES, error));
    const hx_pickled *root = NULL;
    HX_TRY(hx_unpickle(&owner->arena, pickle->contents, &root, error));
    reader.visits_left = pickle->contents.size + MOST_REPEATED_VISITS;
    return collect(&reader, root, "", 0);
}
