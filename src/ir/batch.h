/* Finds the batch axis of a graph's inputs and outputs.
 *
 * It supposes that one axis of one input is a batch, and follows those rows through every node by the rules in
 * row_rules.h. The supposition fails at a node that mixes rows, or that treats them differently, as adding a position
 * embedding does. The first axis that holds up is the answer. */
#ifndef HX_IR_BATCH_H
#define HX_IR_BATCH_H

#include "hexcast/batch.h"
#include "ir/graph.h"

/* Everything in *out is allocated in `arena`. With `is_training`, the first output is a loss, which may average the
 * rows, and the other outputs are its gradients, which need no proof of their own. */
hx_status hx_find_batch(hx_arena *arena, const hx_graph *graph, bool is_training, hx_batch *out, hx_error *error);

/* A batch of HX_BATCH_NONE, with no axis in any of the graph's inputs and outputs. */
hx_status hx_batch_init(hx_arena *arena, const hx_graph *graph, hx_batch *out, hx_error *error);

#endif
