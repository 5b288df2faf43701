/* Passes that every target gets. They take unquantized graphs, and leave quantized nodes as they are. */
#ifndef HX_PASSES_PASSES_H
#define HX_PASSES_PASSES_H

#include "ir/graph.h"

/* Drops identities and detaches, folds batch norms, pads and scales into their neighbours, recognises composite ops
 * that were written out, and cancels permutes. Replaces *graph; after a failure it is still a valid graph. */
hx_status hx_simplify(hx_graph **graph, hx_error *error);

/* Only the last of those: moves permutes past the ops that do not care, until they cancel. */
hx_status hx_cancel_layouts(hx_graph **graph, hx_error *error);

/* Stores bfloat16 and float16 caches as float32, since each run would otherwise convert all of them. Unlike the other
 * passes, this changes the types of variables. */
hx_status hx_widen_caches(hx_graph **graph, bool keeps_float16, hx_error *error);

#endif
