/* PyTorch's mutable, aliased tensors, built on the IR's immutable values.
 *
 * A "root" tensor holds the current value of a storage. A view is one step, such as a reshape or a slice, away from its
 * "base" tensor. Reading a view applies the chain of steps to the root's value. Writing to a view undoes the steps one
 * by one, to give the root a new value. So the resulting graph has no mutation. */
#ifndef HX_IMPORT_CORE_TENSOR_H
#define HX_IMPORT_CORE_TENSOR_H

#include "import/core/stored.h"
#include "ir/formulas.h"

typedef struct hx_tensor {
    hx_dtype dtype; /* the dtype in PyTorch; `value` has hx_computed_dtype(dtype) */
    hx_shape shape;
    int bits; /* 4 or 2 for ONNX's narrow integers, which an 8-bit dtype holds one to a byte. Otherwise 0 */
    hx_value *lengths[HX_MAX_RANK]; /* for each axis whose length depends on the data, or NULL: see lengths.h */
    /* The device and strides that the file declares, set once `is_placed`. They decide whether an op aliases or
     * copies. */
    bool is_placed, on_cpu;
    hx_layout layout;

    struct hx_tensor *root, *base; /* for a root, `root` is itself and `base` is NULL */
    hx_op step;
    hx_attr attr;
    int axis; /* the axis of a SLICE or GATHER step. attr.slice has a SLICE's start, step and length at index 0 */
    hx_value *indices; /* of a GATHER */
    bool may_repeat;   /* the view may show an element of the root more than once */
    hx_value *value;
    size_t version; /* in a root, the number of writes. In a view, the root's version when `value` was computed */
    struct hx_tensor *toward; /* scratch: the next view on a path from the root */
} hx_tensor;

static inline hx_dtype hx_computed_dtype(hx_dtype dtype) {
    return dtype == HX_F16 || dtype == HX_BF16 ? HX_F32 : dtype;
}
/* The dtype in which the current rule sees a value. Every floating-point dtype becomes b->real. */
static inline hx_dtype hx_working_dtype(const hx_builder *b, hx_dtype dtype) {
    return hx_dtype_is_float(dtype) ? b->real : dtype;
}

/* Creates a root tensor in b->scratch, casting `value` as needed. Out of memory, it fails the builder and gives
 * NULL. */
hx_tensor *hx_tensor_create(hx_builder *b, hx_value *value, hx_dtype dtype);
hx_value *hx_tensor_read(hx_builder *b, hx_tensor *tensor);
/* Whether the strides that the file declares are row-major. */
bool hx_tensor_is_contiguous(const hx_tensor *tensor);
/* Overwrites the tensor, and so every view of its storage. `value` must have the tensor's shape; it is cast as
 * needed. */
void hx_tensor_write(hx_builder *b, hx_tensor *tensor, hx_value *value);

/* These create views. Arguments are as in ir/formulas.h, but axes may not be negative. On failure they return
 * `base`. */
hx_tensor *hx_view_reshape(hx_builder *b, hx_tensor *base, hx_shape shape);
hx_tensor *hx_view_squeeze(hx_builder *b, hx_tensor *base, int axis);
hx_tensor *hx_view_unsqueeze(hx_builder *b, hx_tensor *base, int axis);
hx_tensor *hx_view_permute(hx_builder *b, hx_tensor *base, const int *axes);
hx_tensor *hx_view_move_axis(hx_builder *b, hx_tensor *base, int from, int to);
hx_tensor *hx_view_expand(hx_builder *b, hx_tensor *base, hx_shape shape);
hx_tensor *hx_view_slice(hx_builder *b, hx_tensor *base, int axis, int64_t start, int64_t length, int64_t step);
/* torch.diagonal, of two different axes. The diagonal becomes the last axis. */
hx_tensor *hx_view_diagonal(hx_builder *b, hx_tensor *base, int row_axis, int column_axis, int64_t offset);
/* Indices may be negative. */
hx_tensor *hx_view_gather(hx_builder *b, hx_tensor *base, int axis, hx_value *indices, bool may_repeat);
/* The complex conjugate. `base` has real and imaginary parts along its last axis. */
hx_tensor *hx_view_conjugate(hx_builder *b, hx_tensor *base);
hx_tensor *hx_view_detach(hx_builder *b, hx_tensor *base);
/* torch.as_strided: any window on the storage of `base`. The root of `base` must have `is_placed` set. */
hx_tensor *hx_view_strided(hx_builder *b, hx_tensor *base, hx_shape shape, const hx_layout *layout);

#endif
