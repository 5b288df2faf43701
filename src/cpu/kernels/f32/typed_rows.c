/* Reduces each row of a matrix, in any dtype. Integer sums are unsigned, so that they wrap. */
#include "cpu/kernels/f32/internal.h"
#include "cpu/kernels/f32/typed.h"

/* The loop of a fixed length is vectorized. */
#define REDUCE(type, start, formula)                                                       \
    {                                                                                      \
        const type *x = row;                                                               \
        const int length = (sizeof(type) == 1 ? 4 : 8) * sizeof(hx_floats) / sizeof(type); \
        type total = start;                                                                \
        for (; count >= length; count -= length, x += length) {                            \
            type part = start;                                                             \
            for (int k = 0; k < length; k++) part = formula(part, x[k]);                   \
            total = formula(total, part);                                                  \
        }                                                                                  \
        for (; count > 0; count--, x++) total = formula(total, *x);                        \
        *(type *)out = total;                                                              \
    }                                                                                      \
    break
#define PLUS(x, y) ((x) + (y))

HX_INLINE double accumulate_doubles(const double *x, int64_t count, bool is_product) {
    typedef double doubles __attribute__((vector_size(sizeof(hx_floats)), aligned(sizeof(double))));
    enum { LANES = sizeof(hx_floats) / sizeof(double), VECTORS = 4 };
    doubles parts[VECTORS];
    HX_UNROLL for (int v = 0; v < VECTORS; v++) parts[v] = (doubles){0} + (double)is_product;
    for (; count >= VECTORS * LANES; count -= VECTORS * LANES, x += VECTORS * LANES) {
        HX_UNROLL for (int v = 0; v < VECTORS; v++) {
            const doubles next = *(const doubles *)(x + v * LANES);
            parts[v] = is_product ? parts[v] * next : parts[v] + next;
        }
    }
    HX_UNROLL for (int v = 1; v < VECTORS; v++) parts[0] = is_product ? parts[0] * parts[v] : parts[0] + parts[v];
    double total = parts[0][0];
    HX_UNROLL for (int k = 1; k < LANES; k++) total = is_product ? total * parts[0][k] : total + parts[0][k];
    for (; count > 0; count--, x++) total = is_product ? total * *x : total + *x;
    return total;
}

static void reduce_row(hx_op op, hx_dtype dtype, void *out, const void *row, int64_t count) {
    switch (HX_PAIR(op, dtype)) {
    case HX_PAIR(HX_OP_MIN, HX_U8): REDUCE(uint8_t, UINT8_MAX, HX_MIN);
    case HX_PAIR(HX_OP_MAX, HX_U8): REDUCE(uint8_t, 0, HX_MAX);
    case HX_PAIR(HX_OP_ADD, HX_I32): REDUCE(uint32_t, 0, PLUS);
    case HX_PAIR(HX_OP_MIN, HX_I32): REDUCE(int32_t, INT32_MAX, HX_MIN);
    case HX_PAIR(HX_OP_MAX, HX_I32): REDUCE(int32_t, INT32_MIN, HX_MAX);
    case HX_PAIR(HX_OP_ADD, HX_I64): REDUCE(uint64_t, 0, PLUS);
    case HX_PAIR(HX_OP_MIN, HX_I64): REDUCE(int64_t, INT64_MAX, HX_MIN);
    case HX_PAIR(HX_OP_MAX, HX_I64): REDUCE(int64_t, INT64_MIN, HX_MAX);
    case HX_PAIR(HX_OP_ADD, HX_F64): *(double *)out = accumulate_doubles(row, count, false); break;
    case HX_PAIR(HX_OP_MUL, HX_F64): *(double *)out = accumulate_doubles(row, count, true); break;
    default: {
        const double *x = row;
        double total = x[0];
        for (int64_t i = 1; i < count; i++) total = op == HX_OP_MIN ? HX_LESSER(total, x[i]) : HX_GREATER(total, x[i]);
        *(double *)out = total;
    }
    }
}

void HX_ENTRY(reduce_typed_rows)(const struct hx_typed_rows *r) {
    if (r->dtype == HX_F32) {
        const hx_op op = r->op == HX_OP_ADD ? HX_OP_SUM : r->op == HX_OP_MIN ? HX_OP_AMIN : HX_OP_AMAX;
        HX_ENTRY(reduce_rows)(&(hx_reduction){op, {r->in, r->columns}, r->rows, r->columns, NULL, 1, r->out});
        return;
    }
    const int64_t size = (int64_t)hx_dtype_size(r->dtype);
    for (int64_t row = 0; row < r->rows; row++)
        reduce_row(r->op, r->dtype, (char *)r->out + row * size, (const char *)r->in + row * r->columns * size,
                   r->columns);
}
