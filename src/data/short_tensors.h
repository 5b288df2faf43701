/* Reads a file's tensors that are shorter than a padded method's inputs, as if they held their padding. */
#ifndef HX_DATA_SHORT_TENSORS_H
#define HX_DATA_SHORT_TENSORS_H

#include "formats/stored_tensor.h"
#include "hexcast/padding.h"

typedef struct hx_short_tensor {
    const hx_stored_tensor *stored; /* NULL unless the tensor needs padding */
    hx_stored_tensor padded;        /* has the padded shape. Read it only through hx_read_short_tensor */
    int axis;
    double value;
} hx_short_tensor;

/* Checks the length of the tensor for a padded input, and points `*tensor` at `out->padded` if it is short. `*length`
 * is that of the file's other padded tensors, or 0 before the first. */
hx_status hx_pad_stored(const hx_padding *padding, size_t index, const hx_tensor_info *input,
                        const hx_stored_tensor **tensor, int64_t *length, hx_short_tensor *out, hx_error *error);
/* Like hx_stored_read, with `first` and `count` in the padded shape. */
hx_status hx_read_short_tensor(const hx_short_tensor *tensor, const hx_tensor_info *input, size_t first, size_t count,
                               void *out, hx_error *error);

#endif
