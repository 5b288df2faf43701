/* Says which nodes QNN's own ops compute correctly. The legalizer rewrites the others, and the lowering refuses
 * them. */
#ifndef HX_NPU_LOWER_DIRECT_H
#define HX_NPU_LOWER_DIRECT_H

#include "ir/graph.h"

/* Whether the matching QNN op computes this node correctly, given its attributes. QNN's validator cannot tell. */
bool hx_qnn_has_direct_form(const hx_node *node);

/* Whether a CONV becomes DepthWiseConv2d. */
bool hx_qnn_is_depthwise(const hx_node *conv);
/* Whether some of a CONV's windows lie wholly in the padding. HTP computes such windows wrongly. */
bool hx_qnn_has_blind_windows(const hx_node *conv);
/* Whether HTP fails on a CONV's stride along a spatial axis, so that a slice must do the striding. */
bool hx_qnn_has_bad_stride(const hx_node *conv, int axis);
/* Whether HTP merges this quantized activation into the layer before it, whose result then does not saturate. */
static inline bool hx_qnn_merges_into_layer(hx_op op) { return op == HX_OP_PRELU || op == HX_OP_HARDSWISH; }
/* HTP's 8-bit Softmax rounds its result's scale down to a multiple of 2^-16, which makes every result too large. This
 * is the least such multiple that is not below `scale`. */
float hx_qnn_softmax_scale(float scale);

#endif
