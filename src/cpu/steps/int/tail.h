/* The pointwise nodes that follow an 8-bit result, applied while it is in cache: a table, then a sum or product with
 * another tensor, then a table. A table stands for any chain of ops on one value and scalar constants. Every node
 * still rounds to its own encoding. */
#ifndef HX_CPU_STEPS_INT_TAIL_H
#define HX_CPU_STEPS_INT_TAIL_H

#include "cpu/steps/int/families.h"

typedef struct hx_tail {
    uint8_t *before, *after; /* either may be NULL */
    hx_cpu_slot other;       /* or 0; dense, and shaped as the result */
    hx_bilinear form;
} hx_tail;

/* The one operand of a node that a table can stand for, or NULL. */
const hx_value *hx_table_operand(const hx_node *node);
/* Whether this is a sum, difference or product of 8-bit values. If so, writes it with `x` as the first of them. */
bool hx_as_bilinear(const hx_node *node, const hx_value *x, hx_bilinear *out_form, const hx_value **out_y);

/* Appends a node that uses `value`, unless the tail cannot hold it. Declares a read for the next step. */
bool hx_tail_append(hx_cpu_planner *planner, hx_tail *tail, const hx_value *value, const hx_node *node);
/* Absorbs and appends all that it can after `value`, and returns the last result. */
const hx_value *hx_tail_extend(hx_cpu_planner *planner, hx_tail *tail, const hx_value *value);

/* From x to out, which have one stride and may be the same. `first` is the index of the first element in a dense
 * result, whose row stride is rows.y_stride. */
void hx_tail_run(const hx_tail *tail, const hx_integer_kernels *kernels, const hx_cpu_worker *worker, hx_byte_rows rows,
                 int64_t first);

#endif
