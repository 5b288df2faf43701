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

/* A translation of ConvInteger whose sums are rounded as a float convolution's are: see onnx/float_sums.h. */
extern const hx_onnx_op hx_onnx_conv_integer_in_floats;

#endif
