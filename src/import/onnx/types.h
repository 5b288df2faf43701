/* ONNX's element types. */
#ifndef HX_IMPORT_ONNX_TYPES_H
#define HX_IMPORT_ONNX_TYPES_H

#include "hexcast/base.h"

typedef struct hx_onnx_type {
    const char *name;
    bool is_supported;
    hx_dtype dtype;
    int bits; /* 4 or 2 for an integer that the file packs into bytes, and that `dtype` holds unpacked. Otherwise 0 */
} hx_onnx_type;

/* The type of a TensorProto.DataType number. Never NULL. */
const hx_onnx_type *hx_onnx_type_of(int64_t code);

#endif
