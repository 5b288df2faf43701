/* What the legalizer needs to know of the lowering. */
#ifndef HX_NPU_LOWER_DIRECT_H
#define HX_NPU_LOWER_DIRECT_H

#include "ir/graph.h"

/* False if QNN's op of the same kind would not compute the node, given its attributes. The validator cannot tell. */
bool hx_qnn_has_direct_form(const hx_node *node);

/* Whether a CONV becomes DepthWiseConv2d. */
bool hx_qnn_is_depthwise(const hx_node *conv);
/* Whether a CONV has windows that see nothing but padding, for which HTP is wrong. */
bool hx_qnn_has_blind_windows(const hx_node *conv);
/* Whether HTP fails on a CONV's stride along a spatial axis, so that a slice must do the striding. */
bool hx_qnn_has_bad_stride(const hx_node *conv, int axis);

#endif
