/* For each op, answers: if the result holds batch rows at a given stride, at what stride must each operand hold them?
 *
 * The stride is the number of elements from the start of one row to the start of the next. In [4,5,3], a batch of 4 has
 * the stride 15. A reshape keeps the stride, so the batch can be followed into [20,3] and back. */
#ifndef HX_IR_ROW_RULES_H
#define HX_IR_ROW_RULES_H

#include "ir/flat_graph.h"

enum {
    HX_READ_WHOLE = 0, /* every result row reads the whole operand, as with a weight */
    HX_MIXES_ROWS = -1 /* the op mixes rows, or treats them differently */
};

/* Which axis a batch of `rows` samples runs along, if they are `stride` elements apart. -1 if no one axis fits. */
int hx_axis_of_rows(const hx_shape *shape, int64_t rows, int64_t stride);

/* The operand's row stride, HX_READ_WHOLE or HX_MIXES_ROWS. Call hx_split_row_lookup on the node first. */
int64_t hx_operand_stride(const hx_flat_node *step, int operand, int64_t rows, int64_t result_stride);

/* True if all batch rows of a constant are known to be equal. */
bool hx_has_equal_rows(const hx_value *constant, int64_t rows, int64_t stride);

/* x[arange(batch), i] is imported as a gather from the flattened x at `start + offset`, where `start` is a constant.
 * This changes such a gather's operands to (x, start, offset), because `start` is what proves that each result row
 * reads only its own row of x. Other nodes are left alone. False when out of memory. */
bool hx_split_row_lookup(hx_arena *arena, hx_flat_node *step);

#endif
