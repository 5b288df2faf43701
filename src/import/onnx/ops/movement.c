/* Ops that only move data. */
#include "import/onnx/ops/families.h"

static void identity(hx_call *call) {
    hx_arg_irrelevant(call, "value");
    hx_yield_operand(call, hx_call_operand(call, hx_find_argument(call, "value")));
}

static void concat(hx_call *call) {
    hx_yield_aten(call, "cat", HX_ARG("tensors", hx_arg_tensors(call, "inputs")),
                  HX_ARG("dim", hx_arg_int(call, "axis", 0)));
}

static void transpose(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data");
    if (hx_has_arg(call, "perm"))
        hx_yield_aten(call, "permute", HX_ARG("self", x), HX_ARG("dims", hx_arg_ints(call, "perm")));
    else
        hx_yield_aten(call, "numpy_T", HX_ARG("self", x));
}

const hx_onnx_op hx_onnx_movement_ops[] = {
    {"Identity Constant", "value", identity},
    {"Concat", "inputs...", concat},
    {"Transpose", "data", transpose},
    {0},
};
