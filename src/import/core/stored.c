#include "import/core/stored.h"

#include <string.h>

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

/* The first axis from which the tensor is contiguous in row-major order. */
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
    /* Bools are always copied, because a file could hold bytes other than 0 and 1. */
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
