/* Copies the inputs that a convolution's output pixels see into rows, so that it becomes a product. With one byte for
 * each value this costs little beside the product, and it serves every stride, dilation, padding and grouping. */
#ifndef HX_CPU_STEPS_INT_PATCHES_H
#define HX_CPU_STEPS_INT_PATCHES_H

#include "cpu/steps/f32/gemm.h"
#include "cpu/steps/int/families.h"

typedef struct hx_patches {
    hx_cpu_sweep depth, height, width;
    int64_t pixel_bytes, tap_bytes; /* a tap is one group's part of a pixel */
    const uint8_t *padding;         /* zero points, for a row of taps; NULL if the input's pixels are the rows */
} hx_patches;

hx_patches hx_patches_plan(hx_cpu_planner *planner, const hx_node *convolution);
/* Fills rows->out with rows->rows output pixels, from `first` on. rows->x is the group's first channel in the input. */
void hx_patches_gather(const hx_patches *patches, const hx_integer_kernels *kernels, const hx_byte_rows *rows,
                       int64_t first);

#endif
