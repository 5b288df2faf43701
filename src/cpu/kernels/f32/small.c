/* The kernel of small.h. */
#include "cpu/kernels/f32/small.h"

#include "cpu/kernels/f32/internal.h"

#define DOT_FLOATS (4 * HX_LANES)
#define TILE_ROWS 4

/* Each run is summed by itself, which bounds the rounding error of a long sum. */
HX_INLINE float dot(const float *x, const float *y, int64_t depth) {
    hx_floats total = hx_zeros();
    int64_t at = 0;
    for (const int64_t whole = depth - depth % DOT_FLOATS; at < whole;) {
        hx_floats first = hx_zeros(), second = first, third = first, fourth = first;
        for (const int64_t end = HX_MIN(at + HX_MOST_FLOAT_TERMS, whole); at < end; at += DOT_FLOATS) {
            first = hx_fma(hx_load(x + at), hx_load(y + at), first);
            second = hx_fma(hx_load(x + at + HX_LANES), hx_load(y + at + HX_LANES), second);
            third = hx_fma(hx_load(x + at + 2 * HX_LANES), hx_load(y + at + 2 * HX_LANES), third);
            fourth = hx_fma(hx_load(x + at + 3 * HX_LANES), hx_load(y + at + 3 * HX_LANES), fourth);
        }
        total += (first + second) + (third + fourth);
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

/* One product of other numbers than floats. Integers are unsigned here, so that they wrap. A tile's rows beyond the
 * last repeat the last. The columns that tiles do not cover are dot products. */
#define DEFINE_PRODUCT(name, type)                                                                             \
    static void name(const hx_small_products *p, const type *left, const type *right, type *out) {             \
        typedef type vector __attribute__((vector_size(sizeof(hx_floats)), aligned(sizeof(type))));            \
        const int64_t lanes = sizeof(vector) / sizeof(type), step = p->left.column_stride;                     \
        const int64_t tiled = p->right.column_stride == 1 ? p->columns / (2 * lanes) * (2 * lanes) : 0;        \
        for (int64_t column = 0; column < tiled; column += 2 * lanes) {                                        \
            for (int64_t row = 0; row < p->rows; row += TILE_ROWS) {                                           \
                vector sums[TILE_ROWS][2] = {0};                                                               \
                for (int64_t k = 0; k < p->depth; k++) {                                                       \
                    const vector *y = (const vector *)(right + k * p->right.row_stride + column);              \
                    HX_UNROLL for (int r = 0; r < TILE_ROWS; r++) {                                            \
                        const type x = left[HX_MIN(row + r, p->rows - 1) * p->left.row_stride + k * step];     \
                        sums[r][0] += y[0] * x, sums[r][1] += y[1] * x;                                        \
                    }                                                                                          \
                }                                                                                              \
                HX_UNROLL for (int r = 0; r < TILE_ROWS; r++) {                                                \
                    vector *to = (vector *)(out + HX_MIN(row + r, p->rows - 1) * p->columns + column);         \
                    to[0] = sums[r][0], to[1] = sums[r][1];                                                    \
                }                                                                                              \
            }                                                                                                  \
        }                                                                                                      \
        for (int64_t row = 0; row < p->rows; row++) {                                                          \
            for (int64_t column = tiled, k = 0; column < p->columns; column++, k = 0) {                        \
                const type *x = left + row * p->left.row_stride, *y = right + column * p->right.column_stride; \
                vector sums = {0};                                                                             \
                for (; p->takes_dots && k + lanes <= p->depth; k += lanes)                                     \
                    sums += *(const vector *)(x + k) * *(const vector *)(y + k);                               \
                type sum = 0;                                                                                  \
                for (int i = 0; i < lanes; i++) sum += sums[i];                                                \
                for (; k < p->depth; k++) sum += x[k * step] * y[k * p->right.row_stride];                     \
                out[row * p->columns + column] = sum;                                                          \
            }                                                                                                  \
        }                                                                                                      \
    }

DEFINE_PRODUCT(multiply_int32, uint32_t)
DEFINE_PRODUCT(multiply_int64, uint64_t)
DEFINE_PRODUCT(multiply_float64, double)

HX_INLINE void multiply_floats(const hx_small_products *p, const float *left, const float *right, float *out) {
    for (int64_t row = 0; row < p->rows; row++)
        float_row(p, left + row * p->left.row_stride, right, out + row * p->columns);
}

#define MULTIPLY_EACH(function, given, type)                              \
    for (int64_t i = 0; i < p.count; i++)                                 \
    function(given, (const type *)p.left.data + i * p.left.matrix_stride, \
             (const type *)p.right.data + i * p.right.matrix_stride, (type *)p.out + i * p.rows * p.columns)

void HX_ENTRY(multiply_small)(const hx_small_products *products) {
    const hx_small_products p = *products;
    switch (p.dtype) {
    case HX_F32: MULTIPLY_EACH(multiply_floats, &p, float); break;
    case HX_F64: MULTIPLY_EACH(multiply_float64, products, double); break;
    case HX_I32: MULTIPLY_EACH(multiply_int32, products, uint32_t); break;
    default: MULTIPLY_EACH(multiply_int64, products, uint64_t);
    }
}
