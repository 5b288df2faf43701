#include "cpu/kernels/int/entries.h"
#include "cpu/kernels/int/tile.h"

#define AS_MEMBER(name) .name = HX_ENTRY(name),
#define AS_OTHER_MEMBER(name) .name = HX_OTHER_ENTRY(name),

/* clang-format off */
const hx_integer_kernels HX_FOR_ISA(hx_integer_kernels) = {
    HX_PRODUCT_ENTRIES(AS_MEMBER)
    HX_OTHER_ENTRIES(AS_OTHER_MEMBER)
    .lanes = HX_LANES,
    .panel_columns = HX_PANEL_COLUMNS,
#if HX_ARRANGED_SIZE
    .arrange = HX_ENTRY(arrange),
    .arranged_size = HX_ARRANGED_SIZE,
#endif
#ifdef HX_HAS_SMALL_ROWS
    .stage_small_rows = HX_ENTRY(stage_small_rows),
    .multiply_small_rows = HX_ENTRY(multiply_small_rows),
#endif
#ifdef HX_HAS_WINOGRAD
    AS_MEMBER(winograd_input) AS_MEMBER(winograd_scratch_bytes) AS_MEMBER(winograd_multiply)
#endif
#ifdef HX_HAS_LONE_ROW
    .stage_lone_row = HX_ENTRY(stage_lone_row),
    .multiply_lone_row = HX_ENTRY(multiply_lone_row),
#endif
};
/* clang-format on */
