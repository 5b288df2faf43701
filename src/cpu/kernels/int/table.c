#include "cpu/kernels/int/entries.h"
#include "cpu/kernels/int/tile.h"

const hx_integer_kernels HX_FOR_ISA(hx_integer_kernels) = {
    .lanes = HX_LANES,
    .panel_columns = HX_PANEL_COLUMNS,
    .pack_panel = HX_ENTRY(pack_panel),
#if HX_ARRANGED_SIZE
    .arrange = HX_ENTRY(arrange),
    .arranged_size = HX_ARRANGED_SIZE,
#endif
    .multiply = HX_ENTRY(multiply),
    .multiply_wide = HX_ENTRY(multiply_wide),
#ifdef HX_HAS_LONE_ROW
    .stage_lone_row = HX_ENTRY(stage_lone_row),
    .multiply_lone_row = HX_ENTRY(multiply_lone_row),
#endif
    .filter_bytes = HX_ENTRY(filter_bytes),
    .pack_filters = HX_ENTRY(pack_filters),
    .stack = HX_ENTRY(stack),
    .depthwise = HX_ENTRY(depthwise),
    .maximum = HX_ENTRY(maximum),
    .sum_down = HX_ENTRY(sum_down),
    .sum_across = HX_ENTRY(sum_across),
    .normalize = HX_ENTRY(normalize),
    .softmax = HX_ENTRY(softmax),
    .copy = HX_ENTRY(copy),
    .split = HX_ENTRY(split),
    .look_up = HX_ENTRY(look_up),
    .combine = HX_ENTRY(combine),
    .quantize = HX_ENTRY(quantize),
    .dequantize = HX_ENTRY(dequantize),
};
