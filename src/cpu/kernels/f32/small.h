/* Matrix products that are read in place: many tiny ones, dot products, and those of integers or float64. */
#ifndef HX_CPU_KERNELS_F32_SMALL_H
#define HX_CPU_KERNELS_F32_SMALL_H

#include "cpu/kernels/f32/kernels.h"

typedef struct hx_small_matrices {
    const void *data;
    int64_t matrix_stride, row_stride, column_stride;
} hx_small_matrices;

/* out[i] = left[i] * right[i], for `count` products. `out` is dense. The dtype is HX_F32, HX_F64, HX_I32 or HX_I64.
 * Floats need `takes_dots`, or right matrices with contiguous rows. */
struct hx_small_products {
    hx_dtype dtype;
    int64_t count, rows, depth, columns;
    hx_small_matrices left, right;
    bool takes_dots; /* both are contiguous along the depth */
    void *out;
};

#endif
