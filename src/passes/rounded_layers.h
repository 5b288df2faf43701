/* Linear layers whose input the model quantizes while it runs, as torchao's and ONNX Runtime's dynamic modes do. */
#ifndef HX_PASSES_ROUNDED_LAYERS_H
#define HX_PASSES_ROUNDED_LAYERS_H

#include "ir/graph.h"

/* For float32 on the CPU, makes each such layer multiply the levels themselves, which integer kernels do exactly. With
 * `skips_rounding`, an input whose scale is measured at run time is not rounded at all: an NPU is both faster and more
 * accurate without that. It leaves a model that has no quantized weights as it is. */
hx_status hx_restate_rounded_layers(hx_graph **graph, bool skips_rounding, hx_error *error);

#endif
