/* Lists every table of ONNX translations. */
#ifndef HX_IMPORT_ONNX_OPS_FAMILIES_H
#define HX_IMPORT_ONNX_OPS_FAMILIES_H

#include "import/onnx/op.h"

/* The opsets of the default domain that are read. A translation refuses an old opset in which its op meant something
 * else, unless that shows as an attribute which it leaves unread. */
enum { HX_OLDEST_OPSET = 7, HX_NEWEST_OPSET = 29 };

#define HX_ONNX_FAMILIES(X) \
    X(activation)           \
    X(attention)            \
    X(control)              \
    X(elementwise)          \
    X(fused_attention)      \
    X(indexing)             \
    X(movement)             \
    X(norm)                 \
    X(products)             \
    X(quantized)            \
    X(quantized_blocks)     \
    X(quantized_operators)  \
    X(random)               \
    X(recurrent)            \
    X(reduction)            \
    X(resize)               \
    X(selection)            \
    X(sequence)             \
    X(shapes)               \
    X(signal)               \
    X(windows)

#define HX_DECLARE_ONNX_FAMILY(family) extern const hx_onnx_op hx_onnx_##family##_ops[];
HX_ONNX_FAMILIES(HX_DECLARE_ONNX_FAMILY)

#endif
