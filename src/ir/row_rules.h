/* For each op: if a result holds the rows of a batch at some place, where must its operands hold them?
 *
 * A place is a stride: the number of elements from the start of one row to the start of the next. In [4,5,3], a batch
 * of 4 has the stride 15. A reshape keeps the stride, so the batch can be followed into [20,3] and back. */
#ifndef HX_IR_ROW_RULES_H
#define HX_IR_ROW_RULES_H

#include "ir/flat_graph.h"

enum {
    HX_READ_WHOLE = 0, /* each row of the result reads all of the operand, as it does a weight */
    HX_MIXES_ROWS = -1 /* the op does not compute each row alone, or not each alike */
};

/* The axis that holds `rows` rows at this stride, or -1 if they do not lie within one axis. */
int hx_axis_of_rows(const hx_shape *shape, int64_t rows, int64_t stride);

/* A stride, HX_READ_WHOLE or HX_MIXES_ROWS. The node must have been through hx_split_row_lookup. */
int64_t hx_operand_stride(const hx_flat_node *step, int operand, int64_t rows, int64_t result_stride);

/* Whether a constant is known to hold the same in each row. */
bool hx_has_equal_rows(const hx_value *constant, int64_t rows, int64_t stride);

/* x[arange(batch), i] is imported as a gather from the flattened x, at the indices `start + offset`, where `start` is a
 * constant. This gives such a node the operands (x, start, offset), since only `start` shows that each row reads
 * itself. It leaves other nodes alone. False when out of memory. */
bool hx_split_row_lookup(hx_arena *arena, hx_flat_node *step);

#endif
