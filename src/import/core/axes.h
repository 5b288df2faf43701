/* Formulas that work along axes, shared by several families of rules. `axes` is a bit mask, with bit i for axis i. */
#ifndef HX_IMPORT_CORE_AXES_H
#define HX_IMPORT_CORE_AXES_H

#include "import/core/rule.h"

/* Fails the call if x's rank is outside this range. Returns hx_ok(call): if true, x's sizes are safe to read. */
bool hx_needs_rank(hx_call *call, const hx_value *x, int lowest, int highest);

static inline int64_t hx_common_divisor(int64_t a, int64_t b) { return b ? hx_common_divisor(b, a % b) : a; }

static inline int hx_all_axes(const hx_value *x) { return (1 << hx_rank(x)) - 1; }
/* The bit mask of the last axis, or 0 for a scalar. */
static inline int hx_last_axis(const hx_value *x) { return 1 << hx_rank(x) >> 1; }
static inline hx_value *hx_flatten(hx_builder *b, hx_value *x) { return hx_reshape(b, x, HX_SHAPE(hx_count(x))); }
/* Turns a scalar into a vector of one element, since PyTorch lets an op run along axis 0 of a scalar. */
static inline hx_value *hx_with_an_axis(hx_builder *b, hx_value *x) { return hx_rank(x) ? x : hx_flatten(b, x); }
/* Reshapes a vector so that it broadcasts along `axis` of a tensor of this rank. */
hx_value *hx_laid_along(hx_builder *b, hx_value *vector, int axis, int rank);
/* Each element's index along `axis`, in a shape that broadcasts to x's. */
hx_value *hx_positions(hx_builder *b, const hx_value *x, int axis, hx_dtype dtype);
/* Removes axes of length 1, such as a reduction leaves. */
hx_value *hx_drop_axes(hx_builder *b, hx_value *x, int axes);
/* Yields a reduced value, with or without its reduced axes as `keepdim` says. */
void hx_yield_reduced(hx_call *call, hx_value *reduced, int axes);
/* How many elements a reduction of x takes for each result. */
int64_t hx_reduced_count(const hx_value *x, int axes);

/* The reductions below keep their reduced axes with length 1, as the IR's reductions do. */
/* "Any" (AMAX) or "all" (AMIN) of a bool tensor. Unlike those IR ops, it accepts an empty axis. */
hx_value *hx_reduce_truth(hx_builder *b, hx_op op, hx_value *x, int axes);
/* How many elements of a bool tensor are true. */
hx_value *hx_count_true(hx_builder *b, hx_value *mask, int axes, hx_dtype dtype);
hx_value *hx_vector_norm(hx_call *call, hx_value *x, double order, int axes);
/* The int64 index of the first largest or smallest element. */
hx_value *hx_arg_extreme(hx_builder *b, hx_value *x, int axis, bool smallest);

/* AMAX or AMIN along an axis. On a tie, the first element gets the whole gradient, which the IR ops would share out. */
hx_value *hx_first_extreme(hx_call *call, hx_op op, hx_value *x, int axis);

/* Inclusive scan by any associative function, in log2(length) steps. */
typedef hx_value *hx_combine_fn(hx_builder *b, hx_value *earlier, hx_value *later);
hx_value *hx_scan(hx_builder *b, hx_value *x, int axis, hx_combine_fn *combine);

/* If x is a vector along `axis` that was expanded over the other axes, returns that vector, and otherwise NULL. Such
 * indices select whole slices, so the cheaper GATHER can replace GATHER_ELEMENTS. */
hx_value *hx_varying_only_along(hx_builder *b, hx_value *x, int axis);
/* torch.gather. On every axis but `axis`, the indices have the same size as x. */
hx_value *hx_gather_elements(hx_builder *b, hx_value *x, hx_value *indices, int axis);
/* GATHER or GATHER_ELEMENTS, with indices that count from the end if negative. */
hx_value *hx_gather_wrapping(hx_builder *b, hx_op op, hx_value *x, hx_value *indices, int axis);
/* SCATTER or SCATTER_ELEMENTS, with indices that may not be negative. */
hx_value *hx_scatter_by(hx_builder *b, hx_op op, hx_value *x, hx_value *indices, hx_value *updates, int axis,
                        enum hx_combine combine);
/* The diagonal of two axes of equal length. It replaces the axis `first`, and the axis `second` is removed. */
hx_value *hx_joint_diagonal(hx_builder *b, hx_value *x, int first, int second);
/* torch.tril_indices (if `lower`) or torch.triu_indices, as a constant [2, count] of rows and columns. */
hx_value *hx_triangle_indices(hx_builder *b, int64_t rows, int64_t columns, int64_t offset, bool lower);

#endif
