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
    X(multiply) X(widen) X(multiply_lone_row) X(multiply_by_rows) X(multiply_by_columns) X(trim_below) \
    X(map_unary) X(map_binary) X(rotate) X(map_typed) X(reduce_typed_rows) X(copy) X(transpose) X(window_row) \
    X(softmax) X(softmax_down) X(softmax_columns) X(normalize) X(standardize) X(reduce_rows) X(sum_columns) \
    X(fourier) X(multiply_small) X(multiply_planes) X(copy_spaced) X(winograd_input) X(winograd_multiply) \
    X(winograd_output) X(sum_products) X(route_maxima) X(transform_gradient) X(scale_levels)
/* clang-format on */
HX_ENTRIES(HX_DECLARE_ENTRY)

HX_INLINE hx_floats hx_within(hx_floats v, hx_bounds bounds) {
    return hx_limit(v, hx_splat(bounds.lowest), hx_splat(bounds.highest));
}

/* The minimum and maximum of two floats, which pass NaN on. */
#define HX_LESSER(x, y) ((((x) < (y)) | ((x) != (x))) ? (x) : (y))
#define HX_GREATER(x, y) ((((x) > (y)) | ((x) != (x))) ? (x) : (y))

/* Eight bytes that hold copies of an element. */
HX_INLINE uint64_t hx_repeated(const void *element, size_t size) {
    union {
        uint8_t byte;
        uint16_t half;
        uint32_t word;
        uint64_t whole;
    } x;
    switch (size) {
    case 1: memcpy(&x, element, 1); return x.byte * UINT64_C(0x0101010101010101);
    case 2: memcpy(&x, element, 2); return x.half * UINT64_C(0x0001000100010001);
    case 4: memcpy(&x, element, 4); return x.word * UINT64_C(0x0000000100000001);
    default: memcpy(&x, element, 8); return x.whole;
    }
}

#if HX_LANES == 4
#define HX_EVEN_THEN_ODD 0, 2, 5, 7
#elif HX_LANES == 8
#define HX_EVEN_THEN_ODD 0, 2, 4, 6, 9, 11, 13, 15
#else
#define HX_EVEN_THEN_ODD 0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31
#endif

/* Loads from[0], from[2], from[4] and so on. The two loads overlap by one element, so nothing past the last is read. */
HX_INLINE hx_floats hx_load_every_other(const float *from) {
    return __builtin_shufflevector(hx_load(from), hx_load(from + HX_LANES - 1), HX_EVEN_THEN_ODD);
}

#endif
