/* Saves arithmetic by moving a linear layer or a 1x1 convolution ahead of the ops that only repeat or blend its rows.
 *
 * A segmenter's head enlarges its feature maps, joins them and mixes their channels. A graph network gathers a node's
 * features once for each edge and then mixes them. Mixing first gives the same result from far fewer rows. */
#ifndef HX_PASSES_PRODUCTS_H
#define HX_PASSES_PRODUCTS_H

#include "ir/graph.h"

/* For float32 graphs on the CPU: the costs are the CPU's, and the partial sums would each need an encoding if they
 * were quantized. Replaces *graph. */
hx_status hx_shrink_products(hx_graph **graph, hx_error *error);

#endif
