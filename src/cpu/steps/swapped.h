/* A tensor seen as [images][pixels][channels] is "swapped" if memory holds it as [images][channels][pixels]. That is
 * how PyTorch's images come in and go out, through a permute. A step that works in either layout can skip it. In these
 * functions, `shape` is those three lengths. */
#ifndef HX_CPU_STEPS_SWAPPED_H
#define HX_CPU_STEPS_SWAPPED_H

#include "cpu/planner.h"

/* The three lengths of a channels-last value. */
static inline hx_shape hx_image_shape(const hx_value *value) {
    return HX_SHAPE(hx_dim(value, 0), hx_shape_span(&value->type.shape, 1, hx_rank(value) - 1), hx_dim(value, -1));
}

/* Whether `value` is a view of swapped memory. False if the two layouts are the same. */
bool hx_cpu_is_swapped(const hx_cpu_planner *planner, const hx_value *value, const hx_shape *shape);
/* The value that holds `value` swapped, if its only use is to be permuted into that. Otherwise NULL. */
const hx_value *hx_cpu_swapped_result(const hx_cpu_planner *planner, const hx_value *value, const hx_shape *shape);
/* Declares the read of `value` in either layout, and gives its slot and offset. It may add a transposing step. */
hx_cpu_view hx_cpu_read_layout(hx_cpu_planner *planner, const hx_value *value, const hx_shape *shape, bool swapped);
/* Adds a step that copies a float32 tensor from swapped memory to plain memory, or the other way. */
void hx_cpu_add_swap(hx_cpu_planner *planner, const hx_shape *shape, hx_cpu_slot from, hx_cpu_slot to, bool to_swapped);

#endif
