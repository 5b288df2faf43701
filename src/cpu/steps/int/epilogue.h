/* The epilogue of an 8-bit step: the pointwise nodes after it, applied while its result is in cache. It has up to three
 * stages: a lookup table, a sum or product with another tensor, and a second table. A 256-entry table can replace any
 * chain of ops on one tensor and scalar constants. Each fused node still rounds to its own encoding. */
#ifndef HX_CPU_STEPS_INT_EPILOGUE_H
#define HX_CPU_STEPS_INT_EPILOGUE_H

#include "cpu/steps/int/common.h"

typedef struct hx_integer_epilogue {
    uint8_t *before, *after; /* either may be NULL */
    hx_cpu_slot other;       /* the second operand of `formula`, dense and shaped as the result; or 0 */
    hx_bilinear formula;
} hx_integer_epilogue;

/* If a lookup table can compute the node, returns the node's one non-scalar operand. Otherwise NULL. */
const hx_value *hx_table_operand(const hx_node *node);
/* If the node is an 8-bit ADD, SUB or MUL, writes it as a formula in `x` and its other operand, y. Otherwise false. */
bool hx_as_bilinear(const hx_node *node, const hx_value *x, hx_bilinear *out_formula, const hx_value **out_y);

/* Appends `node`, a user of `value`, or returns false if it does not fit. Declares the read of any second operand. */
bool hx_epilogue_append(hx_cpu_planner *planner, hx_integer_epilogue *epilogue, const hx_value *value,
                        const hx_node *node);
/* Absorbs and appends as many of the nodes after `value` as fit. Returns the result of the last. */
const hx_value *hx_epilogue_extend(hx_cpu_planner *planner, hx_integer_epilogue *epilogue, const hx_value *value);

/* Applies the epilogue from rows.x to rows.out, which share one stride and may be the same memory. The second operand
 * is read from element `first` on, with the row stride rows.y_stride. */
void hx_epilogue_run(const hx_integer_epilogue *epilogue, const hx_integer_kernels *kernels,
                     const hx_cpu_worker *worker, hx_byte_rows rows, int64_t first);

#endif
