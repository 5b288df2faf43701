/* The functions that table.c collects, under this instruction set's names. kernels.h describes them. */
#ifndef HX_CPU_KERNELS_INT_ENTRIES_H
#define HX_CPU_KERNELS_INT_ENTRIES_H

#include "cpu/kernels/int/bytes.h"
#include "cpu/kernels/int/kernels.h"

#define HX_ENTRY(name) HX_FOR_ISA(hx_integer_##name)
#define HX_DECLARE_ENTRY(name) __typeof__(*hx_integer_kernels_portable.name) HX_ENTRY(name);
/* clang-format off */
#define HX_PRODUCT_ENTRIES(X) \
    X(pack_panel) X(multiply) X(multiply_wide) X(rounded_block_bytes) X(rounded_terms) X(round_rows) \
    X(multiply_blocks)
/* Those of pointwise.c, rows.c and window.c. */
#define HX_OTHER_ENTRIES(X) \
    X(filter_bytes) X(pack_filters) X(stack) X(depthwise) X(maximum) X(sum_down) X(sum_across) X(normalize) \
    X(softmax) X(copy) X(split) X(look_up) X(combine) X(quantize) X(dequantize)
/* clang-format on */

/* i8mm speeds up only products, so that set uses dotprod's other kernels. */
#ifdef HX_ISA_I8MM
#define HX_OTHER_ENTRY(name) hx_integer_##name##_dotprod
#else
#define HX_OTHER_ENTRY(name) HX_ENTRY(name)
#endif
#define HX_DECLARE_OTHER_ENTRY(name) __typeof__(*hx_integer_kernels_portable.name) HX_OTHER_ENTRY(name);

HX_PRODUCT_ENTRIES(HX_DECLARE_ENTRY)
HX_OTHER_ENTRIES(HX_DECLARE_OTHER_ENTRY)
/* Only some instruction sets define these. */
HX_DECLARE_ENTRY(stage_small_rows)
HX_DECLARE_ENTRY(multiply_small_rows)
HX_DECLARE_ENTRY(arrange)
HX_DECLARE_ENTRY(winograd_input)
HX_DECLARE_ENTRY(winograd_scratch_bytes)
HX_DECLARE_ENTRY(winograd_multiply)
HX_DECLARE_ENTRY(stage_lone_row)
HX_DECLARE_ENTRY(multiply_lone_row)

/* Scales and stores one row of a 16-bit product. Shared by multiply_wide and multiply_lone_row. */
void HX_ENTRY(store_wide_row)(const hx_integer_product *p, int64_t row, int64_t column,
                              const hx_floats totals[HX_PANEL_VECTORS]);

#endif
