/* Lets the translation of a quantized op call that of the float op which it stands for. */
#ifndef HX_IMPORT_ONNX_OPS_FLOAT_OP_H
#define HX_IMPORT_ONNX_OPS_FLOAT_OP_H

#include "import/onnx/op.h"

/* The first result of the ONNX op `name`, in this opset, with those arguments of the call that are still unread.
 * `operands` are its first inputs, and NULL for one that is omitted. */
hx_value *hx_onnx_call(hx_call *call, const char *name, int opset, hx_value *const *operands, int count);

#endif
