/* Turns a convolution into a matrix product (im2col). The patch matrix has a row for each output pixel, which holds the
 * inputs under that pixel's window. It never exists whole: steps gather one block of it at a time. */
#ifndef HX_CPU_STEPS_PATCHES_H
#define HX_CPU_STEPS_PATCHES_H

#include "cpu/kernels/f32/kernels.h"
#include "cpu/kernels/int/kernels.h"
#include "cpu/steps/window.h"

/* A block of the patch matrix. Sizes and strides are in elements. */
typedef struct hx_cpu_patches {
    const hx_cpu_window *window;
    const void *image; /* the input, from the first channel of the group */
    int64_t element_size;
    int64_t first_row, rows, first_column, columns;
    void *out;
    int64_t out_stride;
    const hx_float_kernels *floats; /* NULL for quantized data, which needs the next two members instead */
    const hx_integer_kernels *integers;
    const uint8_t *padding; /* zero points, enough for one row of the kernel; NULL for floats */
} hx_cpu_patches;

/* Fills `out`. Returns false if the block holds only padding. */
bool hx_cpu_gather_patches(const hx_cpu_patches *patches);

#endif
