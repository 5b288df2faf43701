/* Noise is a RANDOM node's result, and what is cheaply computed from such results and constants alone. */
#ifndef HX_PASSES_NOISE_H
#define HX_PASSES_NOISE_H

#include "ir/graph.h"

/* Makes host ops of the nodes that compute noise. They then run in float32 before the NPU, so a distribution is the
 * same at every precision, and the rest of the model is not split. */
hx_status hx_keep_noise_on_host(hx_graph **graph, hx_error *error);

#endif
