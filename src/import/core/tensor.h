/* PyTorch's mutable, aliased tensors, on top of the IR's immutable values.
 *
 * A root tensor holds the current value of a storage. A view is a step away from another tensor: a reshape, a slice and
 * so on. Reading a view applies its steps to the root's value, again whenever that has changed. Writing a view undoes
 * them, step by step, to give the root a new value. So the graph that comes out is purely functional. */
#ifndef HX_IMPORT_CORE_TENSOR_H
#define HX_IMPORT_CORE_TENSOR_H

#include "import/core/stored.h"
#include "ir/formulas.h"

typedef struct hx_tensor {
    hx_dtype dtype; /* PyTorch's. Values have hx_computed_dtype of it */
    hx_shape shape;
    hx_value *lengths[HX_MAX_RANK]; /* of the axes for which `shape` gives only a capacity: see lengths.h */
    /* As the file declares them, once the tensor has a name. They decide whether an op aliases or copies. */
    bool is_placed, on_cpu;
    hx_layout layout;

    struct hx_tensor *root, *base; /* a root has itself, and NULL */
    hx_op step;
    hx_attr attr;
    int axis;          /* of a SLICE, whose attributes are at index 0, or of a GATHER */
    hx_value *indices; /* of a GATHER */
    bool may_repeat;   /* an element of the root can appear twice */
    hx_value *value;
    size_t version;           /* a root's counts writes; a view's is the root's when `value` was made */
    struct hx_tensor *toward; /* scratch: the next view on a path from the root */
} hx_tensor;

static inline hx_dtype hx_computed_dtype(hx_dtype dtype) {
    return dtype == HX_F16 || dtype == HX_BF16 ? HX_F32 : dtype;
}
/* The dtype in which the current rule sees a value: all its floats are of one type. */
static inline hx_dtype hx_working_dtype(const hx_builder *b, hx_dtype dtype) {
    return hx_dtype_is_float(dtype) ? b->real : dtype;
}

/* A new root, in b->scratch. `value` is cast as needed. NULL fails the builder. */
hx_tensor *hx_tensor_create(hx_builder *b, hx_value *value, hx_dtype dtype);
hx_value *hx_tensor_read(hx_builder *b, hx_tensor *tensor);
/* By the strides that the file declares. */
bool hx_tensor_is_contiguous(const hx_tensor *tensor);
/* `value` has the tensor's shape, and is cast as needed. */
void hx_tensor_write(hx_builder *b, hx_tensor *tensor, hx_value *value);

/* Views, with arguments as in formulas.h but no negative axes. After a failure they return `base`. */
hx_tensor *hx_view_reshape(hx_builder *b, hx_tensor *base, hx_shape shape);
hx_tensor *hx_view_squeeze(hx_builder *b, hx_tensor *base, int axis);
hx_tensor *hx_view_unsqueeze(hx_builder *b, hx_tensor *base, int axis);
hx_tensor *hx_view_permute(hx_builder *b, hx_tensor *base, const int *axes);
hx_tensor *hx_view_move_axis(hx_builder *b, hx_tensor *base, int from, int to);
hx_tensor *hx_view_expand(hx_builder *b, hx_tensor *base, hx_shape shape);
hx_tensor *hx_view_slice(hx_builder *b, hx_tensor *base, int axis, int64_t start, int64_t length, int64_t step);
/* Indices may be negative. */
hx_tensor *hx_view_gather(hx_builder *b, hx_tensor *base, int axis, hx_value *indices, bool may_repeat);
/* Of a complex tensor's pairs. */
hx_tensor *hx_view_conjugate(hx_builder *b, hx_tensor *base);
hx_tensor *hx_view_detach(hx_builder *b, hx_tensor *base);
/* torch.as_strided: any window on the storage of `base`, whose root must be placed. */
hx_tensor *hx_view_strided(hx_builder *b, hx_tensor *base, hx_shape shape, const hx_layout *layout);

#endif
