#include "backends/cpu/kernels/internal.h"

const hx_float_kernels HX_FOR_ISA(hx_float_kernels) = {
    .lanes = HX_LANES,
    .panel_vectors = HX_PANEL_VECTORS,
    .tile_rows = HX_TILE_ROWS,
    .multiply = HX_FOR_ISA(hx_multiply),
    .map_unary = HX_FOR_ISA(hx_map_unary),
    .map_binary = HX_FOR_ISA(hx_map_binary),
    .compare = HX_FOR_ISA(hx_compare),
    .choose = HX_FOR_ISA(hx_choose),
    .blend = HX_FOR_ISA(hx_blend),
    .copy = HX_FOR_ISA(hx_copy_block),
    .transpose = HX_FOR_ISA(hx_transpose_block),
    .window_row = HX_FOR_ISA(hx_slide_window),
    .softmax = HX_FOR_ISA(hx_softmax),
    .normalize = HX_FOR_ISA(hx_normalize),
    .reduce_rows = HX_FOR_ISA(hx_reduce_rows),
    .reduce_columns = HX_FOR_ISA(hx_reduce_columns),
    .winograd_input = HX_FOR_ISA(hx_transform_input),
    .winograd_multiply = HX_FOR_ISA(hx_multiply_points),
    .winograd_output = HX_FOR_ISA(hx_transform_output),
};
