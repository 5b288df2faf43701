/* Reductions and scans of an expression. */
#ifndef HX_CPU_STEPS_REDUCE_H
#define HX_CPU_STEPS_REDUCE_H

#include "cpu/steps/expression.h"

/* These add the steps for a reduction or a scan. The draft computes the operand, and is used up. */
void hx_cpu_add_reduction(hx_cpu_draft *draft, const hx_node *node);
/* `op` is ADD, or MUL, MIN or MAX on float32. */
void hx_cpu_add_scan(hx_cpu_draft *draft, hx_op op, int axis, const hx_value *result);

/* If this pointwise node starts a scan by doubling, plans the whole scan and returns true. The draft is scratch. */
bool hx_cpu_plan_doubling_scan(hx_cpu_draft *draft, hx_cpu_planner *planner, const hx_node *first);

#endif
