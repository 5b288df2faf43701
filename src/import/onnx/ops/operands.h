/* Ways to read arguments and yield results that several families of translations share. */
#ifndef HX_IMPORT_ONNX_OPS_OPERANDS_H
#define HX_IMPORT_ONNX_OPS_OPERANDS_H

#include "import/core/axes.h"
#include "import/core/elementwise.h"
#include "import/core/lengths.h"
#include "import/onnx/ops/families.h"

/* Fails the call, as a fault of the model, unless the condition holds. Returns hx_ok(call). */
#define hx_expect(call, condition, ...) \
    ((void)((condition) || hx_builder_fail((call)->b, HX_BAD_MODEL, __VA_ARGS__)), hx_ok(call))

/* The position of a word among `choices`, which are separated by spaces. Any other word refuses the node, and gives
 * 0. */
int hx_choice_of(hx_call *call, const char *name, const char *word, const char *choices);
/* The same for a string attribute. The first choice is the default. */
int hx_arg_choice(hx_call *call, const char *name, const char *choices);
/* Reads a count, such as a number of heads, which must be from 1 to 2^20. */
int64_t hx_arg_count(hx_call *call, const char *name, int64_t fallback);
/* Reads distinct axes in their order, none negative. If the argument is absent, they are the first `fallback` axes. */
hx_ints hx_arg_axis_list(hx_call *call, const char *name, int rank, int fallback);
int hx_axis_mask(hx_ints axes);
/* Reads up to 2 * HX_MAX_RANK integers, each of which may depend on the data. */
hx_numbers hx_arg_sizes(hx_call *call, const char *name);
/* Reads a tensor of one element as a scalar. NULL if it is absent. */
hx_value *hx_arg_scalar(hx_call *call, const char *name);

/* Whether a tensor has a rank in this range. If not, the call fails. */
static inline bool hx_has_rank(hx_call *call, hx_tensor *x, int lowest, int highest) {
    return hx_needs_rank(call, hx_tensor_read(call->b, x), lowest, highest);
}
/* Yields a value with the dtype and the lengths of `like`. */
static inline void hx_yield_like(hx_call *call, hx_value *value, hx_tensor *like) {
    hx_yield_tensor(call, hx_tensor_like(call->b, like, value, like->dtype));
}
/* Yields a result that has the lengths of `from` on these axes. */
static inline void hx_yield_keeping(hx_call *call, hx_tensor *result, const hx_tensor *from, int axes) {
    hx_yield_tensor(call, hx_keep_lengths(call->b, result, from, axes));
}

/* Gives the result's axis i the length of the operand's axis sources[i], or none if that is -1. */
hx_tensor *hx_move_lengths(hx_builder *b, hx_tensor *result, const hx_tensor *from, const int *sources);
/* These add or remove axes of length 1, and move the other axes' lengths along. `axes` is a mask of the longer
 * shape. */
hx_tensor *hx_add_unit_axes(hx_call *call, hx_tensor *x, int axes);
hx_tensor *hx_remove_unit_axes(hx_call *call, hx_tensor *x, int axes);
/* Transposes each matrix of a tensor of two axes or more. */
hx_tensor *hx_swap_last_axes(hx_builder *b, hx_tensor *x);
/* These take one element along an axis, which is removed. A value's axis is its first. */
hx_tensor *hx_take_item(hx_call *call, hx_tensor *x, int axis, int64_t index);
static inline hx_value *hx_item_at(hx_builder *b, hx_value *x, int64_t index) {
    return hx_squeeze(b, hx_slice(b, x, 0, index, 1, 1), 0);
}
/* Reverses an axis, which may be bounded. */
hx_tensor *hx_flipped(hx_call *call, hx_tensor *x, int axis);

#endif
