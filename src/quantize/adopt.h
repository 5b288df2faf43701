/* Handles models that PyTorch's PT2E flow has quantized already. Their scales are kept, and nothing is calibrated. */
#ifndef HX_QUANTIZE_ADOPT_H
#define HX_QUANTIZE_ADOPT_H

#include "ir/graph.h"

/* Turns each float node between dequantizing and quantizing casts into a quantized node. */
hx_status hx_adopt_encodings(hx_graph **graph, hx_error *error);

#endif
