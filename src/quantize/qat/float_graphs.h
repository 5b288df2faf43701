/* Writes a quantized graph in float32, to be trained or to be checked against. */
#ifndef HX_QUANTIZE_QAT_FLOAT_GRAPHS_H
#define HX_QUANTIZE_QAT_FLOAT_GRAPHS_H

#include "quantize/qat/learned.h"
#include "quantize/qat/objective.h"

/* The joint forward and backward graph, which rounds as the quantized graph does. It has a variable and an output for
 * each learned entry: what the graph reads of it, and the gradient of that. `*pool` is read at each run. */
hx_status hx_build_training_graph(const hx_learning *learning, hx_objective *objective, hx_cpu_pool *const *pool,
                                  hx_graph **out_graph, hx_error *error);

/* A quantized graph in float32: it has the same weights and clips to the same ranges, but rounds no activation. */
hx_status hx_unrounded_graph(const hx_graph *quantized, hx_graph **out_graph, hx_error *error);

#endif
