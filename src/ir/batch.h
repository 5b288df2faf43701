/* Finds the batch axis of a graph's inputs and outputs.
 *
 * It assumes that one axis of one input is the batch, and follows those rows through every node by the rules in
 * row_rules.h. The assumption fails at a node that mixes rows, or that treats rows differently, as adding a position
 * embedding does. The first axis for which it holds is the answer. */
#ifndef HX_IR_BATCH_H
#define HX_IR_BATCH_H

#include "hexcast/batch.h"
#include "ir/graph.h"

/* Everything in *out is allocated in `arena`. With `is_training`, only the first output is examined: it is the loss,
 * which may average the rows. The other outputs are its gradients, and follow from it. */
hx_status hx_find_batch(hx_arena *arena, const hx_graph *graph, bool is_training, hx_batch *out, hx_error *error);

/* Initializes *out to HX_BATCH_NONE, with no batch axis in any input or output. */
hx_status hx_batch_init(hx_arena *arena, const hx_graph *graph, hx_batch *out, hx_error *error);

#endif
