#include "data/short_tensors.h"

#include <inttypes.h>

#include "hxp/padding_note.h"

hx_status hx_pad_stored(const hx_padding *padding, size_t index, const hx_tensor_info *input,
                        const hx_stored_tensor **tensor, int64_t *length, hx_short_tensor *out, hx_error *error) {
    const hx_stored_tensor *stored = *tensor;
    if (!padding || !padding->input_axes[index] || stored->unreadable) return HX_OK;
    int added_axes = stored->type.shape.rank - input->rank; /* 1 if calls are stacked */
    if (added_axes != 0 && added_axes != 1) return HX_OK;
    int axis = __builtin_ctz(padding->input_axes[index]) + added_axes;
    int64_t own = stored->type.shape.dims[axis];
    if (own < 1 || own > padding->length)
        return hx_fail(error, HX_BAD_INPUT,
                       "input '%s' has the length %" PRId64 ", and the method takes 1 to %" PRId64
                       ": shorten it, or compile a longer --shape too",
                       input->name, own, padding->length);
    if (*length && own != *length)
        return hx_fail(error, HX_BAD_INPUT, "input '%s' has the length %" PRId64 ", and another has %" PRId64,
                       input->name, own, *length);
    *length = own;
    if (own == padding->length) return HX_OK;
    *out = (hx_short_tensor){stored, *stored, axis, padding->values[index]};
    out->padded.type.shape.dims[axis] = padding->length;
    *tensor = &out->padded;
    if (hx_shape_is_valid(&out->padded.type.shape)) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT, "input '%s' has too many elements once it is padded", input->name);
}

hx_status hx_read_short_tensor(const hx_short_tensor *tensor, const hx_tensor_info *input, size_t first, size_t count,
                               void *out, hx_error *error) {
    /* A row is all that lies from the padded axis on. */
    int rank = tensor->padded.type.shape.rank;
    size_t row = (size_t)hx_shape_span(&tensor->padded.type.shape, tensor->axis, rank);
    size_t stored_row = (size_t)hx_shape_span(&tensor->stored->type.shape, tensor->axis, rank);
    for (size_t at = first, run; at < first + count; at += run) {
        size_t column = at % row;
        void *to = (char *)out + (at - first) * hx_dtype_size(input->dtype);
        run = HX_MIN((column < stored_row ? stored_row : row) - column, first + count - at);
        if (column < stored_row)
            HX_TRY(hx_stored_read(tensor->stored, at / row * stored_row + column, run, input->dtype, to, error));
        else
            hx_fill_with(input, tensor->value, to, run);
    }
    return HX_OK;
}
