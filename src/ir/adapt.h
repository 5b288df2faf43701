/* Two modes of the builder that change each new node before it is added. The importer and autodiff turn them on, so
 * their rules can be written once, without regard to float64 or to conditionals. */
#ifndef HX_IR_ADAPT_H
#define HX_IR_ADAPT_H

#include "ir/builder.h"

/* Sets b->real. With HX_F64, new nodes widen their float32 operands, and layers are written in simpler ops. */
void hx_compute_in(hx_builder *b, hx_dtype real);
/* Sets b->guard, a bool scalar or NULL. Both branches of a conditional are computed, and the branch that is not taken
 * must not fail the run. So where the guard is false, new nodes get harmless indices and divisors. */
void hx_set_branch_guard(hx_builder *b, hx_value *guard);

#endif
