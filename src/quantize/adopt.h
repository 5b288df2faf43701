/* Handles models that another tool has quantized already. Their scales are kept, and nothing is calibrated. */
#ifndef HX_QUANTIZE_ADOPT_H
#define HX_QUANTIZE_ADOPT_H

#include "ir/graph.h"
#include "quantize/options.h"

/* Turns each float node between dequantizing and quantizing casts into a quantized node, and gives the other layers
 * their quantized weights back. It leaves a float model as it is. */
hx_status hx_adopt_encodings(hx_graph **graph, const hx_quantize_options *options, hx_error *error);
/* Whether the model quantizes the result of every node that computes floats, so that none need stay in float. */
bool hx_encodes_every_result(const hx_graph *graph);

#endif
