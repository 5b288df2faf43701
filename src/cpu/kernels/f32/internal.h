/* What the kernel sources share. Each build of them has its own names: see HX_FOR_ISA. */
#ifndef HX_CPU_KERNELS_F32_INTERNAL_H
#define HX_CPU_KERNELS_F32_INTERNAL_H

#include "cpu/kernels/f32/kernels.h"
#include "cpu/kernels/vector/math.h"

/* A product's tile fills three quarters of the registers with sums. Narrower panels take more rows. */
#define HX_PANEL_VECTORS (HX_REGISTERS / 8)
#define HX_TILE_ROWS 6
#define HX_NARROW_TILE_ROWS 8

void HX_FOR_ISA(hx_multiply)(const hx_product *product);
void HX_FOR_ISA(hx_multiply_by_rows)(const hx_thin_product *product);
void HX_FOR_ISA(hx_multiply_by_columns)(const hx_thin_product *product);
int64_t HX_FOR_ISA(hx_trim_below)(const float *row, int64_t count, float bound);
void HX_FOR_ISA(hx_map_unary)(hx_op op, const hx_attr *attributes, const hx_block *result, const hx_source_block *in);
void HX_FOR_ISA(hx_map_binary)(hx_op op, const hx_block *result, const hx_source_block *in,
                               const hx_source_block *other);
void HX_FOR_ISA(hx_compare)(hx_op op, const hx_block *size, const hx_flag_block *result, const hx_source_block *in,
                            const hx_source_block *other);
void HX_FOR_ISA(hx_choose)(const hx_block *result, const hx_flag_block *flags, const hx_source_block *if_set,
                           const hx_source_block *if_clear);
void HX_FOR_ISA(hx_blend)(const hx_block *result, const hx_source_block *in, const hx_taps *taps);
void HX_FOR_ISA(hx_copy_block)(const hx_block *result, const hx_source_block *in);
void HX_FOR_ISA(hx_transpose_block)(const hx_block *result, const hx_source_block *in);
void HX_FOR_ISA(hx_slide_window)(const hx_window_row *row);
void HX_FOR_ISA(hx_softmax)(const hx_softmax_rows *given);
void HX_FOR_ISA(hx_normalize)(const hx_norm_rows *rows);
void HX_FOR_ISA(hx_reduce_rows)(const hx_reduction *reduction);
void HX_FOR_ISA(hx_reduce_columns)(const hx_reduction *reduction);
void HX_FOR_ISA(hx_transform_rows)(const hx_fourier_rows *job);
void HX_FOR_ISA(hx_transform_input)(const hx_winograd_input *input);
void HX_FOR_ISA(hx_multiply_points)(const hx_winograd_product *product);
bool HX_FOR_ISA(hx_transform_output)(const hx_winograd_output *given);

HX_INLINE hx_floats hx_within(hx_floats v, hx_bounds bounds) {
    return hx_limit(v, hx_splat(bounds.lowest), hx_splat(bounds.highest));
}

#endif
