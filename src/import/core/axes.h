/* Formulas that work along axes, shared by several families of rules. A set of axes has a bit for each. */
#ifndef HX_IMPORT_CORE_AXES_H
#define HX_IMPORT_CORE_AXES_H

#include "import/core/rule.h"

/* Fails the call if x's rank is out of this range. True if the call is sound, and x's axes may be read. */
bool hx_needs_rank(hx_call *call, const hx_value *x, int lowest, int highest);

static inline int hx_all_axes(const hx_value *x) { return (1 << hx_rank(x)) - 1; }
/* A scalar has none. */
static inline int hx_last_axis(const hx_value *x) { return 1 << hx_rank(x) >> 1; }
static inline hx_value *hx_flatten(hx_builder *b, hx_value *x) { return hx_reshape(b, x, HX_SHAPE(hx_count(x))); }
/* PyTorch lets an op run along the axis of a scalar, as if it were a vector of one. */
static inline hx_value *hx_with_an_axis(hx_builder *b, hx_value *x) { return hx_rank(x) ? x : hx_flatten(b, x); }
/* A vector, shaped to broadcast along `axis` of a tensor of this rank. */
hx_value *hx_laid_along(hx_builder *b, hx_value *vector, int axis, int rank);
/* Each element's index along `axis`, in a shape that broadcasts to x's. */
hx_value *hx_positions(hx_builder *b, const hx_value *x, int axis, hx_dtype dtype);
/* Removes axes of length 1, such as a reduction leaves. */
hx_value *hx_drop_axes(hx_builder *b, hx_value *x, int axes);
/* Yields a reduced value, with or without its reduced axes as `keepdim` says. */
void hx_yield_reduced(hx_call *call, hx_value *reduced, int axes);
/* How many elements a reduction of x takes for each result. */
int64_t hx_reduced_count(const hx_value *x, int axes);

/* These reductions keep their axes, as the IR's do. */
/* AMAX or AMIN of bool, that is "any" or "all", which unlike the ops are defined for no elements. */
hx_value *hx_reduce_truth(hx_builder *b, hx_op op, hx_value *x, int axes);
/* How many elements of a bool tensor are true. */
hx_value *hx_count_true(hx_builder *b, hx_value *mask, int axes, hx_dtype dtype);
hx_value *hx_vector_norm(hx_call *call, hx_value *x, double order, int axes);
/* The int64 index of the first largest or smallest element. */
hx_value *hx_arg_extreme(hx_builder *b, hx_value *x, int axis, bool smallest);

/* AMAX or AMIN along an axis, with all the gradient going to the first of equal elements, where theirs is shared. */
hx_value *hx_first_extreme(hx_call *call, hx_op op, hx_value *x, int axis);

/* Inclusive scan by any associative function, in log2(length) steps. */
typedef hx_value *hx_combine_fn(hx_builder *b, hx_value *earlier, hx_value *later);
hx_value *hx_scan(hx_builder *b, hx_value *x, int axis, hx_combine_fn *combine);

/* The vector that x is known to repeat along all its other axes, or NULL. Such indices move whole slices. */
hx_value *hx_varying_only_along(hx_builder *b, hx_value *x, int axis);
/* torch.gather, with indices shaped as x off `axis`. */
hx_value *hx_gather_elements(hx_builder *b, hx_value *x, hx_value *indices, int axis);
/* GATHER or GATHER_ELEMENTS, with indices that count from the end if negative. */
hx_value *hx_gather_wrapping(hx_builder *b, hx_op op, hx_value *x, hx_value *indices, int axis);
/* SCATTER or SCATTER_ELEMENTS, with indices that may not be negative. */
hx_value *hx_scatter_by(hx_builder *b, hx_op op, hx_value *x, hx_value *indices, hx_value *updates, int axis,
                        enum hx_combine combine);
/* The elements at which two axes of one length have the same index. They take the place of `first`. */
hx_value *hx_joint_diagonal(hx_builder *b, hx_value *x, int first, int second);
/* A constant [2, count]: the rows, then the columns, of the places on and below, or above, diagonal `offset`. */
hx_value *hx_triangle_indices(hx_builder *b, int64_t rows, int64_t columns, int64_t offset, bool lower);

#endif
