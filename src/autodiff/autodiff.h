/* Reverse-mode differentiation. Gradients are built from IR nodes, so they run on every back end. */
#ifndef HX_AUTODIFF_AUTODIFF_H
#define HX_AUTODIFF_AUTODIFF_H

#include "ir/rewrite.h"

/* A rewrite to apply to each node before differentiating. Returns its replacement, or NULL to keep the node. */
hx_value *hx_prepare_for_gradient(hx_builder *b, const hx_node *node, hx_value *const *in);

/* Builds the gradient of sum(result * seed) with respect to each of `wanted`, and only the nodes needed for those. A
 * gradient is NULL if the result does not depend on that value. An op with no gradient rule fails the builder. */
void hx_differentiate(hx_builder *b, hx_value *result, hx_value *seed, hx_value *const *wanted, size_t count,
                      hx_value **gradients);

/* Builds the gradients of all a node's operands from that of its result, `g`. Returns false for a node that it does not
 * know. */
typedef bool hx_own_gradient_fn(hx_builder *b, const hx_node *node, hx_value *g, hx_value **gradients);
/* hx_differentiate, with the caller's rule for custom ops of its own. */
void hx_differentiate_with(hx_builder *b, hx_own_gradient_fn *own_rule, hx_value *result, hx_value *seed,
                           hx_value *const *wanted, size_t count, hx_value **gradients);

/* A rewrite that writes CONV_WEIGHT_GRADIENT and MAX_POOL_GRADIENT in simpler ops, for a back end that lacks them. */
hx_rewrite_fn hx_expand_gradient;

#endif
