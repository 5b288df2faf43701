/* Layers on operands that the caller has prepared, for the ops that wrap one. Each reads the plain op's attributes. */
#ifndef HX_IMPORT_ONNX_OPS_LAYERS_H
#define HX_IMPORT_ONNX_OPS_LAYERS_H

#include "import/onnx/op.h"

/* Conv and AveragePool, in windows.c. `bias` may be NULL. */
hx_tensor *hx_onnx_convolve(hx_call *call, hx_tensor *x, hx_tensor *weight, hx_tensor *bias);
hx_tensor *hx_onnx_average_pool(hx_call *call, hx_tensor *x);
/* Gemm, in products.c. `addend` may be NULL. */
hx_tensor *hx_onnx_gemm(hx_call *call, hx_tensor *left, hx_tensor *right, hx_tensor *addend);

#endif
