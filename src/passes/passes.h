/* Passes that every target gets. They take unquantized graphs, and leave quantized nodes as they are. */
#ifndef HX_PASSES_PASSES_H
#define HX_PASSES_PASSES_H

#include "ir/builder.h"

/* Drops identities and detaches, folds batch norms, pads and scales into their neighbours, recognises composite ops
 * that were written out, and cancels permutes. Replaces *graph; after a failure it is still a valid graph. */
hx_status hx_simplify(hx_graph **graph, hx_error *error);

/* Moves permutes past ops that work in any layout, until they cancel. hx_simplify includes this pass. */
hx_status hx_cancel_layouts(hx_graph **graph, hx_error *error);

/* As hx_permute, but if x is reshape(permute(y)), as in a pixel shuffle, merges the two permutes where it can. */
hx_value *hx_permute_merging(hx_builder *b, hx_value *x, const int *axes);

/* Stores bfloat16 and float16 caches as float32, because each run would otherwise convert the whole cache. Unlike the
 * other passes, this one changes the types of variables. */
hx_status hx_widen_caches(hx_graph **graph, bool keeps_float16, hx_error *error);

#endif
