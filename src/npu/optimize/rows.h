/* Ops that work row by row, where a row is a tensor's last axis, such as the features of one token. The rows may be put
 * in any order and any shape before such an op, and its result then has the same. */
#ifndef HX_NPU_OPTIMIZE_ROWS_H
#define HX_NPU_OPTIMIZE_ROWS_H

#include "ir/formulas.h"

#define HX_MOST_ROW_OPERANDS 3 /* of any such op but CONCAT */

static inline int64_t hx_row_count(const hx_value *value) {
    return hx_shape_span(&value->type.shape, 0, hx_rank(value) - 1);
}

static inline const hx_value *hx_before_reshape(const hx_value *value) {
    return hx_made_by(value, HX_OP_RESHAPE) ? value->producer->in[0] : value;
}

/* How many leading operands the node reads row by row, possibly with broadcasting. The others are read whole, as a
 * weight is. 0 if the node mixes or moves rows. */
int hx_row_operand_count(const hx_node *node);
/* Emits the op of such a node on operands that hold their rows in another shape. */
hx_value *hx_emit_on_rows(hx_builder *b, const hx_node *node, hx_value *const *in);

#endif
