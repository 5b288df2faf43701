/* What the legalizer needs to know of the lowering. */
#ifndef HX_BACKENDS_QNN_LOWER_DIRECT_H
#define HX_BACKENDS_QNN_LOWER_DIRECT_H

#include "ir/graph.h"

/* For a transposed convolution, pool or resize: whether the parameters of QNN's op can say the node's attributes. */
bool hx_qnn_has_direct_form(const hx_node *node);

#endif
