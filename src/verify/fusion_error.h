/* The known error of fused activations. HTP can fuse a float16 Tanh, Sigmoid or Gelu into the layer before it, which is
 * several times faster, but then approximates the function with a few parabolas. */
#ifndef HX_VERIFY_FUSION_ERROR_H
#define HX_VERIFY_FUSION_ERROR_H

#include "ir/graph.h"

/* Whether the node is an activation that HTP may fuse. Whether it does depends on the shapes, in ways that vary. */
bool hx_is_fusable_activation(const hx_node *node);

/* `y` holds `op` of each `x`. Adds `share` times the error that HTP's fused form of the op makes there. */
void hx_add_fusion_error(hx_op op, const float *x, float *y, size_t count, float share);

#endif
