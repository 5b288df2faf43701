/* What the rewrites for convolutional networks share. */
#ifndef HX_NPU_OPTIMIZE_CONVOLUTIONS_H
#define HX_NPU_OPTIMIZE_CONVOLUTIONS_H

#include "npu/optimize/rewrites.h"

/* Whether the node is a 2-D CONV without groups, whose weight and bias are constants. */
bool hx_is_plain_conv(const hx_node *node);
/* Whether it is also 1 by 1, with no stride or padding, so that it treats each pixel alone. */
bool hx_is_pointwise_conv(const hx_node *node);
/* During a rewrite: the bias of an old graph's convolution. */
hx_value *hx_bias_or_zeros(hx_builder *b, const hx_node *conv);
/* x * scale + shift on a channels-last image, as a 1 by 1 depthwise convolution. */
hx_value *hx_scale_channels(hx_builder *b, hx_value *x, hx_value *scale, hx_value *shift);

#endif
