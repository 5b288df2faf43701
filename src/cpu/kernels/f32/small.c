/* The kernel of small.h. */
#include "cpu/kernels/f32/small.h"

#include "cpu/kernels/f32/internal.h"

#define DOT_VECTORS 4

typedef uint64_t wide_integers __attribute__((vector_size(sizeof(hx_floats))));

/* Each run is summed by itself, which bounds the rounding error of a long sum. */
HX_INLINE float dot(const float *x, const float *y, int64_t depth) {
    hx_floats total = hx_zeros();
    int64_t at = 0;
    while (at + DOT_VECTORS * HX_LANES <= depth) {
        hx_floats sums[DOT_VECTORS] = {0};
        for (int64_t end = HX_MIN(at + HX_MOST_FLOAT_TERMS, depth); at + DOT_VECTORS * HX_LANES <= end;) {
            HX_UNROLL for (int v = 0; v < DOT_VECTORS; v++, at += HX_LANES) sums[v] =
                hx_fma(hx_load(x + at), hx_load(y + at), sums[v]);
        }
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    for (; at < depth; at += HX_LANES)
        total = hx_fma(hx_load_up_to(x + at, depth - at), hx_load_up_to(y + at, depth - at), total);
    return hx_sum_lanes(total);
}

HX_INLINE void float_row(const hx_small_products *p, const float *left, const float *right, float *out) {
    if (p->takes_dots) {
        for (int64_t column = 0; column < p->columns; column++)
            out[column] = dot(left, right + column * p->right.column_stride, p->depth);
        return;
    }
    for (int64_t column = 0; column < p->columns; column += HX_LANES) {
        hx_floats sum = hx_zeros();
        for (int64_t k = 0; k < p->depth; k++) {
            sum = hx_fma(hx_splat(left[k * p->left.column_stride]),
                         hx_load_up_to(right + k * p->right.row_stride + column, p->columns - column), sum);
        }
        hx_store_up_to(out + column, sum, p->columns - column);
    }
}

/* Integers are unsigned here, so that they wrap. */
#define DEFINE_INTEGER_ROW(name, type, vector)                                                                   \
    HX_INLINE void name(const hx_small_products *p, const type *left, const type *right, type *out) {            \
        const int64_t lanes = sizeof(vector) / sizeof(type);                                                     \
        int64_t column = 0;                                                                                      \
        for (; p->right.column_stride == 1 && column + 2 * lanes <= p->columns; column += 2 * lanes) {           \
            vector first = {0}, second = {0}, y;                                                                 \
            for (int64_t k = 0; k < p->depth; k++) {                                                             \
                const type x = left[k * p->left.column_stride], *row = right + k * p->right.row_stride + column; \
                memcpy(&y, row, sizeof y), first += y * x;                                                       \
                memcpy(&y, row + lanes, sizeof y), second += y * x;                                              \
            }                                                                                                    \
            memcpy(out + column, &first, sizeof y), memcpy(out + column + lanes, &second, sizeof y);             \
        }                                                                                                        \
        for (; column < p->columns; column++) {                                                                  \
            const type *from = right + column * p->right.column_stride;                                          \
            vector sums = {0}, x, y;                                                                             \
            int64_t k = 0;                                                                                       \
            for (; p->takes_dots && k + lanes <= p->depth; k += lanes)                                           \
                memcpy(&x, left + k, sizeof x), memcpy(&y, from + k, sizeof y), sums += x * y;                   \
            type sum = 0;                                                                                        \
            for (int i = 0; i < lanes; i++) sum += sums[i];                                                      \
            for (; k < p->depth; k++) sum += left[k * p->left.column_stride] * from[k * p->right.row_stride];    \
            out[column] = sum;                                                                                   \
        }                                                                                                        \
    }

DEFINE_INTEGER_ROW(int32_row, uint32_t, hx_bits)
DEFINE_INTEGER_ROW(int64_row, uint64_t, wide_integers)

void HX_ENTRY(multiply_small)(const hx_small_products *products) {
    const hx_small_products p = *products;
    for (int64_t i = 0, out = 0; i < p.count; i++) {
        for (int64_t row = 0; row < p.rows; row++, out += p.columns) {
            const int64_t left = i * p.left.matrix_stride + row * p.left.row_stride, right = i * p.right.matrix_stride;
#define MULTIPLY_ROW(name, type) \
    name(&p, (const type *)p.left.data + left, (const type *)p.right.data + right, (type *)p.out + out)
            if (p.dtype == HX_F32)
                MULTIPLY_ROW(float_row, float);
            else if (p.dtype == HX_I32)
                MULTIPLY_ROW(int32_row, uint32_t);
            else
                MULTIPLY_ROW(int64_row, uint64_t);
        }
    }
}
