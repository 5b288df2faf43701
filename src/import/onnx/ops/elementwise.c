/* Ops that work on each element alone. */
#include "import/onnx/ops/families.h"

static void cast(hx_call *call) {
    hx_yield_aten(call, "_to_copy", HX_ARG("self", hx_arg_tensor(call, "input")),
                  HX_DTYPE(hx_onnx_arg_dtype(call, "to", HX_F32, NULL)));
}

const hx_onnx_op hx_onnx_elementwise_ops[] = {
    {"Add", "self other", .aten = "add.Tensor"},
    {"Mul", "self other", .aten = "mul.Tensor"},
    {"Less", "self other", .aten = "lt.Tensor"},
    {"Relu", "self", .aten = "relu"},
    {"Cast", "input", cast},
    {0},
};
