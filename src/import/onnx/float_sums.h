/* ConvInteger's sums are exact, but only a float convolution is fast, and only that runs on the NPU. A dynamically
 * quantized model casts the sums to floats at once, so it has no use for their last bits. */
#ifndef HX_IMPORT_ONNX_FLOAT_SUMS_H
#define HX_IMPORT_ONNX_FLOAT_SUMS_H

#include "import/core/exported.h"
#include "import/onnx/fields.h"

/* Lets a ConvInteger sum in float32 if its result is only cast to a float, perhaps after a bias is added to it. */
void hx_onnx_allow_float_sums(hx_proto_reader *r, hx_exported *exported);

#endif
