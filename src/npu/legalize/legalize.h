/* Rewrites a graph into forms that HTP takes and computes well, by rules that know ops and no models.
 * The result has the same inputs, outputs and variables, and quantized nodes stay as they are. */
#ifndef HX_NPU_LEGALIZE_LEGALIZE_H
#define HX_NPU_LEGALIZE_LEGALIZE_H

#include "npu/legalize/steps.h"

/* Replaces *graph, which is still valid after a failure. Nodes that float16 cannot serve get HX_NEEDS_FLOAT32.
 * `out_guards` may be NULL. It has hx_guarded_count entries, and gets the range that each integer must stay in. */
hx_status hx_legalize(hx_graph **graph, const hx_legalize_options *options, hx_guard *out_guards, hx_error *error);

/* Builds another way to compute `node` from `in`, with results of the same types, for when QNN fails on the last one.
 * Forms count from 1. False, with nothing built, when the node has no such form. */
bool hx_qnn_equivalent_form(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, int form);

#endif
