#include <math.h>
#include <string.h>

#include "reference/kernels.h"

#define REAL float
#define MATH(name) name##f
#define NAMED(name) float_##name
#include "reference/real_math.h"

#define REAL double
#define MATH(name) name
#define NAMED(name) double_##name
#include "reference/real_math.h"

double hx_double_unary(hx_op op, const hx_attr *attr, double x) { return double_unary(op, attr, x); }
float hx_real_binary(hx_op op, float x, float y) { return float_binary(op, x, y); }
double hx_double_binary(hx_op op, double x, double y) { return double_binary(op, x, y); }

static int64_t int_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    uint64_t result = 1, factor = (uint64_t)base;
    for (; exponent; exponent /= 2, factor *= factor)
        if (exponent % 2) result *= factor;
    return (int64_t)result;
}

int64_t hx_int_binary(hx_op op, int64_t x, int64_t y) {
    switch (op) {
    case HX_OP_ADD: return (int64_t)((uint64_t)x + (uint64_t)y);
    case HX_OP_SUB: return (int64_t)((uint64_t)x - (uint64_t)y);
    case HX_OP_MUL: return (int64_t)((uint64_t)x * (uint64_t)y);
    case HX_OP_DIV: return y == -1 ? (int64_t)(0 - (uint64_t)x) : x / y;
    case HX_OP_REM: return y == -1 ? 0 : x % y;
    case HX_OP_POW: return int_power(x, y);
    case HX_OP_MIN: return HX_MIN(x, y);
    case HX_OP_MAX: return HX_MAX(x, y);
    case HX_OP_BIT_AND: return x & y;
    case HX_OP_BIT_OR: return x | y;
    case HX_OP_BIT_XOR: return x ^ y;
    case HX_OP_EQ: return x == y;
    case HX_OP_LT: return x < y;
    default: return x <= y;
    }
}

static void unary(const hx_plain_call *call, size_t count) {
    hx_op op = call->node->op;
    if (op == HX_OP_CAST || op == HX_OP_DETACH) {
        hx_convert(call->result_dtype, call->out[0], call->dtype, call->in[0], count);
    } else if (call->dtype == HX_F32) {
        const float *x = call->in[0];
        float *out = call->out[0];
        for (size_t i = 0; i < count; i++) out[i] = float_unary(op, call->attr, x[i]);
    } else if (call->dtype == HX_F64) {
        for (size_t i = 0; i < count; i++)
            ((double *)call->out[0])[i] = hx_double_unary(op, call->attr, ((const double *)call->in[0])[i]);
    } else { /* ABS is the only unary op on integers */
        for (size_t i = 0; i < count; i++) {
            int64_t x = hx_load_int(call->dtype, call->in[0], i);
            hx_store_int(call->dtype, call->out[0], i, x < 0 ? hx_int_binary(HX_OP_SUB, 0, x) : x);
        }
    }
}

static void real_row(const hx_plain_call *call, const hx_walk *row, int64_t first) {
    const float *x = (const float *)call->in[0] + row->offset[0], *y = (const float *)call->in[1] + row->offset[1];
    /* A fast path, for folding a norm into a weight. */
    if (call->node->op == HX_OP_MUL && row->step[0] == 1 && row->step[1] == 0) {
        float *out = (float *)call->out[0] + first, factor = *y;
#pragma omp simd
        for (int64_t i = 0; i < row->length; i++) out[i] = x[i] * factor;
        return;
    }
    for (int64_t i = 0; i < row->length; i++) {
        float result = hx_real_binary(call->node->op, x[i * row->step[0]], y[i * row->step[1]]);
        if (call->result_dtype == HX_BOOL)
            ((uint8_t *)call->out[0])[first + i] = result != 0;
        else
            ((float *)call->out[0])[first + i] = result;
    }
}

static void double_row(const hx_plain_call *call, const hx_walk *row, int64_t first) {
    const double *x = (const double *)call->in[0] + row->offset[0], *y = (const double *)call->in[1] + row->offset[1];
    for (int64_t i = 0; i < row->length; i++)
        hx_store_real(call->result_dtype, call->out[0], first + i,
                      double_binary(call->node->op, x[i * row->step[0]], y[i * row->step[1]]));
}

static hx_status int_row(const hx_plain_call *call, const hx_walk *row, int64_t first) {
    hx_op op = call->node->op;
    for (int64_t i = 0; i < row->length; i++) {
        int64_t x = hx_load_int(call->dtype, call->in[0], row->offset[0] + i * row->step[0]);
        int64_t y = hx_load_int(call->dtype, call->in[1], row->offset[1] + i * row->step[1]);
        if (y == 0 && (op == HX_OP_DIV || op == HX_OP_REM))
            return hx_fail(call->error, HX_BAD_INPUT, "an integer is divided by zero");
        hx_store_int(call->result_dtype, call->out[0], first + i, hx_int_binary(op, x, y));
    }
    return HX_OK;
}

static void where_row(const hx_plain_call *call, const hx_walk *row, int64_t first) {
    size_t size = hx_dtype_size(call->result_dtype);
    for (int64_t i = 0; i < row->length; i++) {
        int chosen = ((const uint8_t *)call->in[0])[row->offset[0] + i * row->step[0]] ? 1 : 2;
        const char *from = (const char *)call->in[chosen] + (row->offset[chosen] + i * row->step[chosen]) * size;
        memcpy((char *)call->out[0] + (first + i) * size, from, size);
    }
}

hx_status hx_plain_pointwise(const hx_plain_call *call) {
    const hx_node *node = call->node;
    const hx_shape *shape = &node->out[0]->type.shape;
    int64_t count = hx_shape_count(shape);
    if (node->input_count == 1) {
        unary(call, (size_t)count);
        return HX_OK;
    }
    hx_walk row = {0};
    for (int i = 0; i < node->input_count; i++) hx_broadcast_strides(&node->in[i]->type.shape, shape, row.strides[i]);
    hx_walk_start(&row, shape);
    for (int64_t first = 0; first < count; first += row.length, hx_walk_next(&row)) {
        if (node->op == HX_OP_WHERE)
            where_row(call, &row, first);
        else if (call->dtype == HX_F32)
            real_row(call, &row, first);
        else if (call->dtype == HX_F64)
            double_row(call, &row, first);
        else
            HX_TRY(int_row(call, &row, first));
    }
    return HX_OK;
}
