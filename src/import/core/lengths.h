/* "Bounded" axes, whose length depends on the data, as after x[mask]. Shapes stay static: the axis is given a fixed
 * capacity, and the tensor carries the actual length as an int64 scalar. Elements past that length are padding. Padding
 * may hold any values, so an op that would read it must fill it first. */
#ifndef HX_IMPORT_CORE_LENGTHS_H
#define HX_IMPORT_CORE_LENGTHS_H

#include "import/core/rule.h"

typedef struct hx_extent {
    int64_t capacity;
    hx_value *length; /* a constant if the axis is not bounded */
} hx_extent;

/* A bit mask of the tensor's bounded axes. */
int hx_bounded_axes(const hx_tensor *tensor);
hx_extent hx_extent_of(hx_builder *b, const hx_tensor *tensor, int axis);
/* The product of the actual lengths of these axes, as an int64 scalar. */
hx_value *hx_actual_count(hx_builder *b, const hx_tensor *tensor, int axes);

/* A mask that broadcasts to the tensor and is false in the padding of these axes. NULL if none of them is bounded. */
hx_value *hx_is_filled(hx_builder *b, const hx_tensor *tensor, int axes);
/* Reads the tensor, with the padding of these axes replaced by `padding`, which must broadcast to the tensor. */
hx_value *hx_read_padded(hx_builder *b, hx_tensor *tensor, int axes, hx_value *padding);
/* Creates a root tensor that holds `value` and has the lengths of `like`. Returns `like` on failure. */
hx_tensor *hx_tensor_like(hx_builder *b, hx_tensor *like, hx_value *value, hx_dtype dtype);
/* Like hx_tensor_write, but leaves a view's padding unchanged, since it may overlap real data of the root. */
void hx_write_unpadded(hx_builder *b, hx_tensor *tensor, hx_value *value);

/* Fails the run unless `condition`, of one element, is true. If it is provably true, no node is added. If it is a
 * constant false, the compile fails. */
void hx_assert(hx_builder *b, hx_value *condition, const char *message);
/* Returns x through a CHECK node, so that a run which uses x fails unless the condition holds. */
hx_value *hx_checked(hx_builder *b, hx_value *x, hx_value *condition, enum hx_checked what);
/* A view of the tensor in which `axis` has this capacity and length. The run fails unless the two lengths are equal. */
hx_tensor *hx_conform(hx_builder *b, hx_tensor *tensor, int axis, hx_extent extent);
/* Like hx_conform, but the tensor's axis may be longer than `extent`. Only its first elements are then in the view. */
hx_tensor *hx_conform_prefix(hx_builder *b, hx_tensor *tensor, int axis, hx_extent extent);

/* The range that an integer or bool value is known to lie in. Either end may be infinite. */
typedef struct hx_limits {
    double lowest, highest;
} hx_limits;

hx_limits hx_limits_of(const hx_value *value);
/* The limits if each length that `value` is computed from, such as a sum of durations, is from 0 to `capacity`. */
hx_limits hx_limits_assuming(const hx_value *value, double capacity);

#endif
