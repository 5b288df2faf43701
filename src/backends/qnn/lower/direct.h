/* What the legalizer needs to know of the lowering. */
#ifndef HX_BACKENDS_QNN_LOWER_DIRECT_H
#define HX_BACKENDS_QNN_LOWER_DIRECT_H

#include "ir/graph.h"

/* False if QNN's op of the same kind would not compute the node, given its attributes. The validator cannot tell. */
bool hx_qnn_has_direct_form(const hx_node *node);

#endif
