/* Reductions and cumulative sums of an expression. */
#ifndef HX_CPU_STEPS_REDUCE_H
#define HX_CPU_STEPS_REDUCE_H

#include "cpu/steps/expression.h"

/* These add the steps for a node that hx_reductions or hx_cumsum takes. The draft computes its operand, and is used up.
 */
void hx_cpu_add_reduction(hx_cpu_draft *draft, const hx_node *node);
void hx_cpu_add_cumsum(hx_cpu_draft *draft, const hx_node *node);

#endif
