#include "formats/stored_tensor.h"

#include <math.h>
#include <string.h>

enum { CHUNK_ELEMENTS = 512 };

static size_t column_major_index(const hx_shape *shape, size_t row_major_index) {
    size_t index = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        size_t length = (size_t)shape->dims[axis];
        index = index * length + row_major_index % length;
        row_major_index /= length;
    }
    return index;
}

/* Copies elements in row-major order and this machine's byte order. */
static void gather(const hx_stored_tensor *tensor, size_t first, size_t count, uint8_t *out) {
    size_t width = hx_dtype_size(tensor->type.dtype);
    if (!tensor->column_major && !tensor->big_endian) {
        memcpy(out, tensor->data + first * width, count * width);
        return;
    }
    for (size_t i = first; i < first + count; i++) {
        size_t index = tensor->column_major ? column_major_index(&tensor->type.shape, i) : i;
        const uint8_t *element = tensor->data + index * width;
        for (size_t byte = 0; byte < width; byte++) *out++ = element[tensor->big_endian ? width - 1 - byte : byte];
    }
}

static hx_status store_real(double value, hx_dtype dtype, void *out, size_t index, hx_error *error) {
    hx_store_real(dtype, out, index, value);
    double stored = hx_load_real(dtype, out, index);
    /* Overflow to -inf is allowed: an attention mask filled with the lowest float32 means the same as -inf in
     * float16. */
    if (hx_dtype_is_float(dtype) ? stored != INFINITY || value == INFINITY : stored == value) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT, "it holds %g, which %s cannot", value, hx_dtype_name(dtype));
}

static hx_status convert_element(const hx_stored_tensor *tensor, const void *in, size_t index, hx_dtype dtype,
                                 void *out, hx_error *error) {
    hx_dtype from = tensor->type.dtype;
    if (hx_dtype_is_float(from)) return store_real(hx_load_real(from, in, index), dtype, out, index, error);
    int64_t value = from == HX_BOOL ? ((const uint8_t *)in)[index] != 0 : hx_load_int(from, in, index);
    if (tensor->is_unsigned && from == HX_I32) value = (uint32_t)value;
    if (tensor->is_unsigned && value < 0) return store_real((double)(uint64_t)value, dtype, out, index, error);
    if (dtype != HX_I64) return store_real((double)value, dtype, out, index, error);
    hx_store_int(dtype, out, index, value);
    return HX_OK;
}

hx_status hx_stored_read(const hx_stored_tensor *tensor, size_t first, size_t count, hx_dtype dtype, void *out,
                         hx_error *error) {
    if (count == 0) return HX_OK;
    if (dtype == tensor->type.dtype && dtype != HX_BOOL && !tensor->is_unsigned) {
        gather(tensor, first, count, out);
        return HX_OK;
    }
    _Alignas(double) uint8_t chunk[CHUNK_ELEMENTS * sizeof(double)];
    for (size_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        size_t length = HX_MIN(count - done, CHUNK_ELEMENTS);
        uint8_t *converted = (uint8_t *)out + done * hx_dtype_size(dtype);
        gather(tensor, first + done, length, chunk);
        for (size_t i = 0; i < length; i++) HX_TRY(convert_element(tensor, chunk, i, dtype, converted, error));
    }
    return HX_OK;
}

hx_status hx_stored_check_like(const hx_stored_tensor *tensor, const hx_type *type, hx_error *error) {
    if (!tensor->unreadable && hx_shape_equal(&tensor->type.shape, &type->shape) &&
        hx_dtype_is_float(tensor->type.dtype) == hx_dtype_is_float(type->dtype))
        return HX_OK;
    return hx_fail(error, HX_BAD_INPUT, "'%s' is %s, but the program's is %s", tensor->name,
                   tensor->unreadable ? tensor->unreadable : hx_type_text(&tensor->type).text, hx_type_text(type).text);
}
