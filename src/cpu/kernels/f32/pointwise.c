/* Float32 pointwise ops over a block. Each op has one loop, on whole vectors. Operands that repeat, and the ends of
 * rows, are first staged as whole vectors. */
#include "cpu/kernels/f32/internal.h"

#define STAGED_ROWS 32

typedef struct vectors {
    const float *data;
    int64_t stride;
    int64_t mask; /* and-ed with each column: 0 if a row is one vector, which repeats */
} vectors;

#define FOR_EACH_VECTOR                                                                                                \
    for (; out.rows > 0; out.rows--, out.data += out.stride, first.data += first.stride, second.data += second.stride) \
        for (int64_t column = 0; column < out.columns; column += HX_LANES)

#define UNARY_CASE(name, formula)                                            \
    case HX_OP_##name:                                                       \
        FOR_EACH_VECTOR {                                                    \
            const hx_floats x = hx_load(first.data + (column & first.mask)); \
            hx_store(out.data + column, formula);                            \
        }                                                                    \
        break;

#define BINARY_CASE(name, formula)                                             \
    case HX_OP_##name:                                                         \
        FOR_EACH_VECTOR {                                                      \
            const hx_floats x = hx_load(first.data + (column & first.mask));   \
            const hx_floats y = hx_load(second.data + (column & second.mask)); \
            hx_store(out.data + column, formula);                              \
        }                                                                      \
        break;

/* The members of hx_attr that the formulas use. Copying all of it would cost more than a small block. */
typedef union map_attr {
    __typeof__(((hx_attr *)NULL)->gelu) gelu;
    __typeof__(((hx_attr *)NULL)->clamp) clamp;
} map_attr;

static __attribute__((noinline)) void map_vectors(hx_op op, map_attr attr, const hx_block *result, const vectors *in) {
    hx_block out = {result->data, result->stride, result->rows, result->columns};
    vectors first = in[0], second = in[1];
    switch (op) {
        HX_UNARY_MAPS(UNARY_CASE)
        HX_BINARY_MAPS(BINARY_CASE)
    default: break;
    }
}

/* Maps up to STAGED_ROWS rows, from `row` on. */
static void map_staged(hx_op op, map_attr attr, const hx_block *out, const hx_source_block *const *in, int64_t row) {
    const int64_t rows = HX_MIN(STAGED_ROWS, out->rows - row), whole = out->columns & -HX_LANES;
    const int left = (int)(out->columns - whole);
    hx_floats staged[2][STAGED_ROWS];
    vectors body[2], tails[2];
    for (int i = 0; i < 2; i++) {
        if (i == 1 && in[1] == in[0]) {
            body[1] = body[0], tails[1] = tails[0];
            break;
        }
        const float *data = in[i]->data + row * in[i]->stride;
        const int64_t stride = in[i]->stride;
        const bool repeats = in[i]->repeats;
        for (int64_t r = 0; r < rows && (repeats || left); r++)
            staged[i][r] = repeats ? hx_splat(data[r * stride]) : hx_load_part(data + r * stride + whole, left);
        body[i] = repeats ? (vectors){(const float *)staged[i], HX_LANES, 0} : (vectors){data, stride, -1};
        tails[i] = (vectors){(const float *)staged[i], 0, -1};
    }
    float *to = out->data + row * out->stride;
    if (whole) map_vectors(op, attr, &(hx_block){to, out->stride, rows, whole}, body);
    if (!left) return;
    map_vectors(op, attr, &(hx_block){(float *)staged[0], 0, 1, rows * HX_LANES}, tails);
    for (int64_t r = 0; r < rows; r++) hx_store_part(to + r * out->stride + whole, staged[0][r], left);
}

static bool is_one_row(const hx_source_block *in, int64_t columns) { return in->stride == (in->repeats ? 0 : columns); }

static void map_block(hx_op op, map_attr attr, const hx_block *result, const hx_source_block *x,
                      const hx_source_block *y) {
    hx_block out = {result->data, result->stride, result->rows, result->columns};
    if (out.stride == out.columns && is_one_row(x, out.columns) && is_one_row(y, out.columns))
        out = (hx_block){out.data, 0, 1, out.rows * out.columns};
    if (!x->repeats && !y->repeats && out.columns % HX_LANES == 0) {
        map_vectors(op, attr, &out, (vectors[]){{x->data, x->stride, -1}, {y->data, y->stride, -1}});
        return;
    }
    for (int64_t row = 0; row < out.rows; row += STAGED_ROWS)
        map_staged(op, attr, &out, (const hx_source_block *[]){x, y}, row);
}

void HX_ENTRY(map_unary)(hx_op op, const hx_attr *attr, const hx_block *out, const hx_source_block *x) {
    map_attr used;
    memcpy(&used, attr, sizeof used);
    map_block(op, used, out, x, x);
}

void HX_ENTRY(map_binary)(hx_op op, const hx_block *out, const hx_source_block *x, const hx_source_block *y) {
    map_block(op, (map_attr){0}, out, x, y);
}
