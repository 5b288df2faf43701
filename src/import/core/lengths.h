/* Tensors with an axis whose length depends on the data. Shapes stay static: such an axis has a capacity, and the
 * tensor carries its actual length as an int64 scalar. What lies past that length is padding. Padding may hold
 * anything, so whoever would read it fills it first. */
#ifndef HX_IMPORT_CORE_LENGTHS_H
#define HX_IMPORT_CORE_LENGTHS_H

#include "import/core/rule.h"

typedef struct hx_extent {
    int64_t capacity;
    hx_value *length; /* a constant if the axis is not bounded */
} hx_extent;

/* A bit for each bounded axis. */
int hx_bounded_axes(const hx_tensor *tensor);
hx_extent hx_extent_of(hx_builder *b, const hx_tensor *tensor, int axis);
/* How many elements the tensor has over these axes, as an int64 scalar. */
hx_value *hx_actual_count(hx_builder *b, const hx_tensor *tensor, int axes);

/* True off the padding of these axes, in a shape that broadcasts to the tensor's. NULL if none of them is bounded. */
hx_value *hx_is_filled(hx_builder *b, const hx_tensor *tensor, int axes);
/* The tensor's contents, with `padding`, which broadcasts to them, as the padding of these axes. */
hx_value *hx_read_padded(hx_builder *b, hx_tensor *tensor, int axes, hx_value *padding);
/* A new root that holds `value`, with the lengths of `like`. After a failure it is `like`. */
hx_tensor *hx_tensor_like(hx_builder *b, hx_tensor *like, hx_value *value, hx_dtype dtype);
/* hx_tensor_write, but a view's padding, which may be data of its root, stays as it is. */
void hx_write_unpadded(hx_builder *b, hx_tensor *tensor, hx_value *value);

/* Fails the run unless the condition, of one element, holds. One that is known costs nothing, or fails the builder. */
void hx_assert(hx_builder *b, hx_value *condition, const char *message);
/* `x`, once the run has checked the condition. */
hx_value *hx_checked(hx_builder *b, hx_value *x, hx_value *condition, enum hx_checked what);
/* A view in which the axis has this extent. The run fails unless the lengths are equal. */
hx_tensor *hx_conform(hx_builder *b, hx_tensor *tensor, int axis, hx_extent extent);
/* The same, for taking the start of an axis that may be longer. */
hx_tensor *hx_conform_prefix(hx_builder *b, hx_tensor *tensor, int axis, hx_extent extent);

/* What an integer or bool value is known to lie within. The ends may be infinite. */
typedef struct hx_limits {
    double lowest, highest;
} hx_limits;

hx_limits hx_limits_of(const hx_value *value);

#endif
