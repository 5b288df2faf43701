/* Reverse-mode differentiation. Gradients are ordinary float32 nodes, so they go wherever any graph can. */
#ifndef HX_AUTODIFF_AUTODIFF_H
#define HX_AUTODIFF_AUTODIFF_H

#include "ir/formulas.h"

/* For a rewrite ahead of differentiating: builds the form that the node must take, or gives NULL if it may stay. */
hx_value *hx_prepare_for_gradient(hx_builder *b, const hx_node *node, hx_value *const *in);

/* Adds to the builder the gradient of sum(result * seed) with respect to each of `wanted`, and no more than that needs.
 * A gradient is NULL where the result does not depend on its value. An op with no gradient fails the builder. */
void hx_differentiate(hx_builder *b, hx_value *result, hx_value *seed, hx_value *const *wanted, size_t count,
                      hx_value **gradients);

#endif
