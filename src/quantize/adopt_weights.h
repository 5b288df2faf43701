/* Layers and embedding tables whose weights came quantized, but whose activations are floats. */
#ifndef HX_QUANTIZE_ADOPT_WEIGHTS_H
#define HX_QUANTIZE_ADOPT_WEIGHTS_H

#include "ir/graph.h"

/* Stores each weight that lies on a grid as its integers, if the back end takes that grid. The CPU looks tables up, so
 * without `has_cpu` they stay floats. */
hx_status hx_adopt_weights(hx_graph **graph, bool is_for_npu, bool has_cpu, hx_error *error);

#endif
