/* Inlines subgraphs, for PyTorch's higher-order ops and for ONNX's control flow. */
#ifndef HX_IMPORT_SUBGRAPHS_H
#define HX_IMPORT_SUBGRAPHS_H

#include "import/core/importer.h"

typedef HX_ITEMS(hx_operand) hx_operands;

/* Room for `count` operands. It is empty on failure. */
hx_operands hx_new_operands(hx_call *call, int count);
hx_operands hx_resolve_all(hx_call *call, hx_argument_list arguments);
hx_operands hx_join_operands(hx_call *call, hx_operands first, hx_operands second);

/* Walks a subgraph, and returns its outputs: at least `fewest`, or none on failure. `is_taken` is NULL, or a bool
 * scalar that says whether the subgraph counts. It is computed either way, but cannot fail the run unless it counts. */
hx_operands hx_run_subgraph(hx_call *call, const hx_argument *subgraph, hx_operands inputs, int fewest,
                            hx_value *is_taken);
/* Chooses by a bool scalar. Refuses the node unless the two operands have the same fixed shapes. */
hx_operand hx_choose_operand(hx_call *call, hx_value *condition, hx_operand if_true, hx_operand if_false);
/* Gives the next result, as a tensor of its own. */
void hx_yield_copy(hx_call *call, hx_operand operand);
/* Yields the results of one branch or the other. Both are computed, unless `predicate` is a constant. */
void hx_yield_branches(hx_call *call, hx_value *predicate, const hx_argument *if_true, const hx_argument *if_false,
                       hx_operands inputs);

extern const hx_rule hx_subgraph_rules[];

#endif
