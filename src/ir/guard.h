/* Both branches of a conditional are computed. This keeps the one that is not taken from failing the run. */
#ifndef HX_IR_GUARD_H
#define HX_IR_GUARD_H

#include "ir/builder.h"

/* Replaces the operand that could make this node fail with one that is harmless where b->guard is false. */
void hx_guard_operands(hx_builder *b, hx_node_spec *spec);

#endif
