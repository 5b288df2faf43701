/* Equivalent forms of quantized nodes that have no integer step, made only of nodes that do. */
#ifndef HX_CPU_INTEGER_FORMS_H
#define HX_CPU_INTEGER_FORMS_H

#include "ir/builder.h"

/* Emits the node's form on the operand `x`, and returns its result. NULL, with nothing emitted, if it has none. */
hx_value *hx_emit_integer_form(hx_builder *b, const hx_node *node, hx_value *x);

#endif
