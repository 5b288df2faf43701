/* Reductions of an expression. */
#ifndef HX_CPU_STEPS_REDUCE_H
#define HX_CPU_STEPS_REDUCE_H

#include "cpu/steps/expression.h"

/* Adds the steps for a node that hx_reductions takes. The draft computes its operand, and is used up. */
void hx_cpu_add_reduction(hx_cpu_draft *draft, const hx_node *node);

#endif
