/* Shared by the float32 kernel sources. They are compiled once for each instruction set, under different names. */
#ifndef HX_CPU_KERNELS_F32_INTERNAL_H
#define HX_CPU_KERNELS_F32_INTERNAL_H

#include "cpu/kernels/f32/kernels.h"
#include "cpu/kernels/vector/math.h"

/* A matrix product keeps its tile of sums in three quarters of the registers. A narrower panel allows more rows. */
#define HX_PANEL_VECTORS (HX_REGISTERS / 8)
#define HX_TILE_ROWS 6
#define HX_NARROW_TILE_ROWS 8

/* Declares this build's function for each member of hx_float_kernels, with that member's signature. */
#define HX_ENTRY(name) HX_FOR_ISA(hx_float_##name)
#define HX_DECLARE_ENTRY(name) __typeof__(*hx_float_kernels_portable.name) HX_ENTRY(name);
/* clang-format off */
#define HX_ENTRIES(X) \
    X(sum_products) X(route_maxima) X(transform_gradient) X(scale_levels) \
    X(multiply) X(multiply_by_rows) X(multiply_by_columns) X(trim_below) X(map_unary) X(map_binary) \
    X(copy) X(transpose) X(window_row) X(softmax) X(normalize) X(reduce_rows) X(reduce_columns) \
    X(map_typed) X(reduce_typed_rows) X(copy_typed) X(softmax_columns) X(standardize) \
    X(fourier) X(winograd_input) X(winograd_multiply) X(winograd_output) X(rotate) X(softmax_down) \
    X(multiply_small) X(multiply_planes) X(copy_spaced) \
    X(widen) X(multiply_narrow_row)
/* clang-format on */
HX_ENTRIES(HX_DECLARE_ENTRY)

HX_INLINE hx_floats hx_within(hx_floats v, hx_bounds bounds) {
    return hx_limit(v, hx_splat(bounds.lowest), hx_splat(bounds.highest));
}

#endif
