#include "import/onnx/types.h"

#include "base/error.h"

static const hx_onnx_type TYPES[] = {
    [0] = {"unknown"},
    [1] = {"float32", true, HX_F32},
    [2] = {"uint8", true, HX_U8},
    [3] = {"int8", true, HX_I8},
    [4] = {"uint16", true, HX_U16},
    [5] = {"int16", true, HX_I16},
    [6] = {"int32", true, HX_I32},
    [7] = {"int64", true, HX_I64},
    [8] = {"string"},
    [9] = {"bool", true, HX_BOOL},
    [10] = {"float16", true, HX_F16},
    [11] = {"float64", true, HX_F64},
    [12] = {"uint32"},
    [13] = {"uint64"},
    [14] = {"complex64"},
    [15] = {"complex128"},
    [16] = {"bfloat16", true, HX_BF16},
    [17] = {"float8e4m3fn"},
    [18] = {"float8e4m3fnuz"},
    [19] = {"float8e5m2"},
    [20] = {"float8e5m2fnuz"},
    [21] = {"uint4", true, HX_U8, 4},
    [22] = {"int4", true, HX_I8, 4},
    [23] = {"float4e2m1"},
    [24] = {"float8e8m0"},
    [25] = {"uint2", true, HX_U8, 2},
    [26] = {"int2", true, HX_I8, 2},
};

const hx_onnx_type *hx_onnx_type_of(int64_t code) { return &TYPES[(uint64_t)code < HX_COUNT(TYPES) ? code : 0]; }
