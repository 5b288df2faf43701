/* Gradient rules. Given the gradient `g` of a node's first result, a rule builds the gradient of one operand, or
 * returns NULL if the op has none. It may keep broadcast axes: the caller sums them away. */
#ifndef HX_AUTODIFF_RULES_H
#define HX_AUTODIFF_RULES_H

#include "autodiff/autodiff.h"

typedef hx_value *hx_gradient_fn(hx_builder *b, const hx_node *node, int operand, hx_value *g);

hx_gradient_fn hx_pointwise_gradient, hx_movement_gradient, hx_index_gradient, hx_reduction_gradient;
hx_gradient_fn hx_product_gradient, hx_conv_gradient, hx_pool_gradient, hx_resize_gradient;
hx_gradient_fn hx_softmax_gradient, hx_norm_gradient, hx_fft_gradient;

/* Reduces g to `shape`, by summing over the axes along which a value of that shape was broadcast. */
hx_value *hx_sum_to_shape(hx_builder *b, hx_value *g, hx_shape shape);

/* g where the condition holds, and else zero. */
static inline hx_value *hx_only_where(hx_builder *b, hx_value *condition, hx_value *g) {
    return hx_where(b, condition, g, hx_real(b, 0));
}

#endif
