/* Rewrites a graph into an equivalent one that HTP supports and computes accurately. The rules look at ops, never at
 * particular models. Inputs, outputs and variables stay the same, and quantized nodes are not changed. */
#ifndef HX_NPU_LEGALIZE_LEGALIZE_H
#define HX_NPU_LEGALIZE_LEGALIZE_H

#include "npu/legalize/steps.h"

/* Replaces *graph, which stays valid if this fails. Nodes that would be wrong in float16 get HX_NEEDS_FLOAT32.
 * `out_guards` may be NULL. Otherwise it has hx_guarded_count entries, and gets the range of each integer input. */
hx_status hx_legalize(hx_graph **graph, const hx_legalize_options *options, hx_guard *out_guards, hx_error *error);

/* Builds the node's `form`th equivalent form, counting from 1, on the operands `in`. The partitioner tries each when
 * QNN fails on a node. The results keep their types. Returns false, and builds nothing, if there is no such form. */
bool hx_qnn_equivalent_form(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, int form);

#endif
