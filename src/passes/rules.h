/* The steps of hx_simplify, other than hx_cancel_layouts. Rules see only nodes with one unquantized result. */
#ifndef HX_PASSES_RULES_H
#define HX_PASSES_RULES_H

#include "ir/rewrite.h"

/* Given a node of the old graph and its operands in the new graph, returns a replacement, or NULL to keep the node. */
typedef hx_value *hx_rule_fn(hx_builder *b, const hx_node *node, hx_value *const *in);

hx_rule_fn hx_identity_rules; /* remove work, without changing any result */

hx_rule_fn hx_narrowing_rules; /* replace float64 with float32 where that is as accurate */
hx_rule_fn hx_composite_rules; /* recognise ops that were written out */
hx_rule_fn hx_fusion_rules;    /* fold a node into its neighbour's weights or attributes */

hx_status hx_apply_rules(hx_graph **graph, hx_rule_fn *rules, hx_error *error);

/* Drops the assertions that only repeat the check of an index. */
hx_status hx_drop_index_assertions(hx_graph **graph, hx_error *error);
/* Marks the float64 nodes, so that no later stage rounds them. */
hx_status hx_keep_float64_on_cpu(hx_graph **graph, hx_error *error);

/* The node that produced the value, if it is an `op` and is not quantized. Otherwise NULL. */
static inline const hx_node *hx_plainly_made_by(const hx_value *value, hx_op op) {
    const hx_node *node = hx_made_by(value, op);
    return node && !hx_node_is_quantized(node) ? node : NULL;
}

#endif
