/* What the translations of ONNX's quantized ops share. */
#ifndef HX_IMPORT_ONNX_OPS_QUANTIZED_H
#define HX_IMPORT_ONNX_OPS_QUANTIZED_H

#include "import/aten/quantized_grid.h"
#include "import/onnx/op.h"

/* The dtype that holds some levels, and their width if that is 4 or 2 bits, or else 0. */
typedef struct hx_level_type {
    hx_dtype dtype;
    int bits;
} hx_level_type;

/* The grid that two inputs give, for levels of this type in x's shape. A vector of scales lies along `axis`, and
 * scales with more axes broadcast to x. The zero point may be absent. */
hx_grid hx_onnx_grid(hx_call *call, const hx_value *x, hx_level_type type, hx_tensor *scale, hx_tensor *zero_point,
                     int64_t axis);
hx_value *hx_onnx_dequantize(hx_call *call, hx_tensor *levels, hx_tensor *scale, hx_tensor *zero_point, int64_t axis);
/* The grid of DynamicQuantizeLinear. */
hx_grid hx_onnx_measured_grid(hx_builder *b, hx_value *x);

/* The first result of the ONNX op `name`, in this opset, with those arguments of the call that are still unread.
 * `operands` are its first inputs, and NULL for one that is omitted. */
hx_value *hx_onnx_call(hx_call *call, const char *name, int opset, hx_value *const *operands, int count);

#endif
