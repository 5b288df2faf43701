/* Float32 pointwise ops over a block. Each op has one loop, on whole vectors. Operands that repeat, and the ends of
 * rows, are first staged as whole vectors. */
#include "cpu/kernels/f32/internal.h"

#define STAGED_ROWS 32

typedef struct vectors {
    const float *data;
    int64_t stride;
    int64_t step; /* from one vector of a row to the next: 0 if a row is one vector, which repeats */
} vectors;

/* Moves a row's three pointers on by one vector, or to the next row. False after the last row. */
#define ADVANCE                                           \
    (xs += first.step, ys += second.step, to += HX_LANES, \
     __builtin_expect(to != end, 1) || (xs += x_gap, ys += y_gap, to += out_gap, end += out.stride, --out.rows > 0))

#define MAP_CASE(name, formula, ...)     \
    case HX_OP_##name:                   \
        do {                             \
            const hx_floats __VA_ARGS__; \
            hx_store(to, formula);       \
        } while (ADVANCE);               \
        break;
#define UNARY_CASE(name, formula) MAP_CASE(name, formula, x = hx_load(xs))
#define BINARY_CASE(name, formula) MAP_CASE(name, formula, x = hx_load(xs), y = hx_load(ys))

/* The members of hx_attr that the formulas use. Copying all of it would cost more than a small block. */
typedef union map_attr {
    __typeof__(((hx_attr *)NULL)->gelu) gelu;
    __typeof__(((hx_attr *)NULL)->clamp) clamp;
} map_attr;

static __attribute__((noinline)) void map_vectors(hx_op op, map_attr attr, const hx_block *result, const vectors *in) {
    hx_block out = {result->data, result->stride, result->rows, result->columns};
    const vectors first = in[0], second = in[1];
    const int64_t count = out.columns / HX_LANES, out_gap = out.stride - out.columns;
    const int64_t x_gap = first.stride - count * first.step, y_gap = second.stride - count * second.step;
    const float *xs = first.data, *ys = second.data;
    float *to = out.data, *end = to + out.columns;
    switch (op) {
        HX_UNARY_MAPS(UNARY_CASE)
        HX_BINARY_MAPS(BINARY_CASE)
    default: break;
    }
}

/* Maps up to STAGED_ROWS rows, from `row` on. */
static __attribute__((noinline)) void map_staged(hx_op op, map_attr attr, const hx_block *out,
                                                 const hx_source_block *const *in, int64_t row) {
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
        body[i] = repeats ? (vectors){(const float *)staged[i], HX_LANES, 0} : (vectors){data, stride, HX_LANES};
        tails[i] = (vectors){(const float *)staged[i], 0, HX_LANES};
    }
    float *to = out->data + row * out->stride;
    if (whole) map_vectors(op, attr, &(hx_block){to, out->stride, rows, whole}, body);
    if (!left) return;
    map_vectors(op, attr, &(hx_block){(float *)staged[0], 0, 1, rows * HX_LANES}, tails);
    for (int64_t r = 0; r < rows; r++) hx_store_part(to + r * out->stride + whole, staged[0][r], left);
}

static bool is_one_row(const hx_source_block *in, int64_t columns) { return in->stride == (in->repeats ? 0 : columns); }

/* True if the operand does not repeat, or is one scalar. */
static bool is_unstaged(const hx_source_block *in, int64_t rows) {
    return !in->repeats || rows == 1 || in->stride == 0;
}

HX_INLINE vectors vectors_of(const hx_source_block *in, hx_floats *scalar) {
    if (!in->repeats) return (vectors){in->data, in->stride, HX_LANES};
    *scalar = hx_splat(*in->data);
    return (vectors){(const float *)scalar, 0, 0};
}

static void map_block(hx_op op, map_attr attr, const hx_block *result, const hx_source_block *x,
                      const hx_source_block *y) {
    hx_block out = {result->data, result->stride, result->rows, result->columns};
    if (out.rows == 0 || out.columns == 0) return;
    if (out.stride == out.columns && is_one_row(x, out.columns) && is_one_row(y, out.columns))
        out = (hx_block){out.data, 0, 1, out.rows * out.columns};
    if (out.columns % HX_LANES == 0 && is_unstaged(x, out.rows) && is_unstaged(y, out.rows)) {
        hx_floats scalars[2];
        map_vectors(op, attr, &out, (vectors[]){vectors_of(x, &scalars[0]), vectors_of(y, &scalars[1])});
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

void HX_ENTRY(rotate)(const hx_block *result, const hx_source_block *in, const hx_source_block *cosines,
                      const hx_source_block *sines) {
    const hx_block out = *result;
    const int64_t half = out.columns / 2;
    for (int64_t row = 0; row < out.rows; row++) {
        const float *x = in->data + row * in->stride, *cos = cosines->data + row * cosines->stride,
                    *sin = sines->data + row * sines->stride;
        float *to = out.data + row * out.stride;
        for (int64_t at = 0, later = half, left = half; left > 0; at += HX_LANES, later += HX_LANES, left -= HX_LANES) {
            const hx_floats a = hx_load_up_to(x + at, left), b = hx_load_up_to(x + later, left);
            hx_store_up_to(to + at, a * hx_load_up_to(cos + at, left) - b * hx_load_up_to(sin + at, left), left);
            hx_store_up_to(to + later, b * hx_load_up_to(cos + later, left) + a * hx_load_up_to(sin + later, left),
                           left);
        }
    }
}
