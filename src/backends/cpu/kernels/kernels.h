/* The float32 kernels of one instruction set. A kernel knows no graph, thread or allocator, cannot fail, and touches
 * nothing outside its operands. Strides are in elements. */
#ifndef HX_BACKENDS_CPU_KERNELS_KERNELS_H
#define HX_BACKENDS_CPU_KERNELS_KERNELS_H

#include "ir/op.h"

typedef struct hx_float_kernels {
    int lanes;
} hx_float_kernels;

extern const hx_float_kernels hx_float_kernels_portable, hx_float_kernels_avx2, hx_float_kernels_avx512;

#endif
