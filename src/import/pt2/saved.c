#include "import/pt2/saved.h"

#include <string.h>

#include "base/limits.h"
#include "import/pt2/float8.h"
#include "import/pt2/pickle.h"

enum { MOST_REPEATED_VISITS = 100000 };

typedef struct saved_reader {
    hx_zip zip;
    hx_stored_list *found;
    size_t visits_left; /* limits the work, since shared objects can make a small pickle a huge tree */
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

/* Turns a complex tensor's layout into that of its pairs. An overflow gives -1, which hx_stored_check rejects. */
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
    hx_float8 float8 = strcmp(dtype->text, "torch.float8_e4m3fn") == 0 ? HX_FLOAT8_E4M3
                       : strcmp(dtype->text, "torch.float8_e5m2") == 0 ? HX_FLOAT8_E5M2
                                                                       : HX_NOT_FLOAT8;
    if (!is_complex && !float8 && !read_dtype(dtype, &stored->type.dtype)) {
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
        if (float8) return hx_widen_float8(reader->zip.owner, float8, stored, reader->error);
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

static hx_status collect(saved_reader *reader, const hx_pickled *object, const char *name, int depth);

/* A tensor subclass has its parts among its attributes. */
static hx_status add_parts(saved_reader *reader, const hx_pickled *attributes, const char *name, int depth) {
    for (size_t i = 0; i < attributes->keys.count; i++) {
        if (!is_tensor(attributes->items.items[i])) continue;
        const char *part =
            hx_arena_printf(&reader->zip.owner->arena, "%.900s.%.100s", name, attributes->keys.items[i]->text);
        if (!part) return hx_fail_memory(reader->error);
        HX_TRY(collect(reader, attributes->items.items[i], part, depth + 1));
    }
    return HX_OK;
}

static hx_status add_tensor(saved_reader *reader, const hx_pickled *call, const char *name, int depth) {
    hx_arena *arena = &reader->zip.owner->arena;
    hx_stored *stored = HX_NEW(arena, hx_stored, 1);
    if (!stored || !HX_PUSH(arena, reader->found, stored)) return hx_fail_memory(reader->error);
    stored->name = name;

    if (is_named(call, "torch._utils._rebuild_parameter")) call = argument(call, 0);
    /* A tensor with Python attributes is wrapped in a call on (function, class, function's arguments, attributes). */
    hx_pickled inner = {.text = argument(call, 0)->text, .arguments = argument(call, 2)};
    const hx_pickled *attributes = argument(call, 3);
    if (is_named(call, "torch._tensor._rebuild_from_type")) call = &inner;

    if (is_named(call, "torch._utils._rebuild_tensor"))
        return read_strided(reader, call, is_named(call, "torch._utils._rebuild_tensor_v3"), stored);
    bool has_no_data = is_named(call, "torch._utils._rebuild_meta_tensor") || is_named(call, "torch._export.");
    stored->problem = has_no_data ? HX_NO_DATA_PROBLEM
                                  : "is a sparse or quantized tensor, or of a tensor subclass that the graph uses "
                                    "whole; make it a plain tensor before export";
    return is_named(call, "torch._utils._rebuild_wrapper_subclass") ? add_parts(reader, attributes, name, depth)
                                                                    : HX_OK;
}

static hx_status collect(saved_reader *reader, const hx_pickled *object, const char *name, int depth) {
    if (depth > HX_MAX_NESTING || reader->visits_left-- == 0)
        return hx_fail(reader->error, HX_UNSUPPORTED,
                       "a pickle is nested over the limit of %d levels, or repeats its parts endlessly",
                       HX_MAX_NESTING);
    if (is_tensor(object)) return add_tensor(reader, object, name, depth);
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
    reader.zip.verifies = false; /* the enclosing archive's checksum already covers these bytes */
    hx_zip_entry *pickle = hx_zip_find(&reader.zip, "data.pkl");
    if (!pickle) return hx_fail(error, HX_BAD_FILE, "the archive is corrupt: saved tensors lack their data.pkl");
    HX_TRY(hx_zip_read_within(&reader.zip, pickle, HX_MAX_PICKLE_BYTES, error));
    const hx_pickled *root = NULL;
    HX_TRY(hx_unpickle(&owner->arena, pickle->contents, &root, error));
    reader.visits_left = pickle->contents.size + MOST_REPEATED_VISITS;
    return collect(&reader, root, "", 0);
}
