/* Activations by name, for the ops that take one as an attribute: the recurrent layers, and ONNX Runtime's fused ops.
 */
#ifndef HX_IMPORT_ONNX_OPS_ACTIVATION_H
#define HX_IMPORT_ONNX_OPS_ACTIVATION_H

#include "import/onnx/op.h"

typedef struct hx_onnx_activation {
    int kind;
    int setting_count;  /* how many settings this kind has */
    double settings[2]; /* alpha, then beta or its equivalent. They start at the defaults */
} hx_onnx_activation;

/* The activation that has an ONNX op's name, such as "LeakyRelu". An unknown name refuses the node. */
hx_onnx_activation hx_activation_named(hx_call *call, const char *name);
hx_value *hx_activate(hx_call *call, const hx_onnx_activation *activation, hx_value *x);

#endif
