/* The arguments of the kernels that take any dtype, and the dtypes that those kernels have loops for. */
#ifndef HX_CPU_KERNELS_F32_TYPED_H
#define HX_CPU_KERNELS_F32_TYPED_H

#include "ir/op.h"

#define HX_MAX_OPERANDS 3
/* One number to switch on, for an op and a dtype, or for two dtypes. */
#define HX_PAIR(first, dtype) ((int)(first) * HX_DTYPE_COUNT + (int)(dtype))

typedef struct hx_operand {
    const void *data;
    bool repeats; /* every element is the first */
} hx_operand;

/* A pointwise op on `count` contiguous elements. `out` may be an operand of the same dtype that does not repeat.
 * Integer division by zero gives an arbitrary number. */
struct hx_typed_map {
    hx_op op;
    hx_dtype from, to; /* the dtypes of the last operand and of the result: see hx_map_dtype and hx_next_cast */
    const hx_attr *attr;
    void *out;
    int64_t count;
    hx_operand in[HX_MAX_OPERANDS];
};

/* One result for each row of a dense matrix. `op` is MIN or MAX on float32, float64, uint8, int32 or int64, or ADD on
 * any of those but uint8, or MUL on float64. */
struct hx_typed_rows {
    hx_op op;
    hx_dtype dtype;
    const void *in;
    int64_t rows, columns;
    void *out;
};

/* The dtype to compute `op` in. If it is not `dtype`, the operands must be cast to it, and the result back. */
static inline hx_dtype hx_map_dtype(hx_op op, hx_dtype dtype) {
    if (dtype <= HX_BOOL || dtype == HX_I64) return dtype;
    switch (op) {
    case HX_OP_POW: return HX_I64;
    case HX_OP_ABS:
    case HX_OP_DIV:
    case HX_OP_REM: return HX_I32;
    case HX_OP_MIN:
    case HX_OP_MAX:
    case HX_OP_LT:
    case HX_OP_LE: return dtype == HX_I8 || dtype == HX_U16 ? HX_I32 : dtype;
    default: return dtype;
    }
}

/* The dtype that a cast from `from` to `to` makes first. For float16 to int8 it is float32, and then int32. */
static inline hx_dtype hx_next_cast(hx_dtype from, hx_dtype to) {
    const bool is_half = to == HX_F16 || to == HX_BF16, is_short = to > HX_BOOL && to < HX_I32;
    switch (from) {
    case HX_F16:
    case HX_BF16: return HX_F32;
    case HX_F32: return is_short ? HX_I32 : to;
    case HX_F64: return is_half ? HX_F32 : to > HX_BOOL ? HX_I64 : to;
    case HX_I32: return is_half ? HX_F32 : to;
    case HX_I64: return is_half ? HX_F32 : is_short ? HX_I32 : to;
    case HX_BOOL: return to == HX_F32 || to == HX_I64 || to == HX_U8 ? to : HX_I32;
    case HX_U8: return to == HX_F32 || to == HX_BOOL ? to : HX_I32;
    default: return HX_I32;
    }
}

#endif
