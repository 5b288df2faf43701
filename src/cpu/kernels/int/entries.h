/* The functions that table.c collects, under this instruction set's names. kernels.h describes them. */
#ifndef HX_CPU_KERNELS_INT_ENTRIES_H
#define HX_CPU_KERNELS_INT_ENTRIES_H

#include "cpu/kernels/int/bytes.h"
#include "cpu/kernels/int/kernels.h"

#define HX_ENTRY(name) HX_FOR_ISA(hx_integer_##name)

void HX_ENTRY(pack_panel)(const hx_panel_source *source, uint8_t *steps, int32_t *sums);
void HX_ENTRY(arrange)(const hx_byte_rows *rows);
void HX_ENTRY(multiply)(const hx_integer_product *product);
void HX_ENTRY(multiply_wide)(const hx_integer_product *product);
void HX_ENTRY(stage_lone_row)(const uint8_t *row, int64_t depth, hx_lone_run *runs);
void HX_ENTRY(multiply_lone_row)(const hx_integer_product *product);
/* Not in the table: how both kinds of 16-bit product end. */
void HX_ENTRY(store_wide_row)(const hx_integer_product *p, int64_t row, int64_t column,
                              const hx_floats totals[HX_PANEL_VECTORS]);

size_t HX_ENTRY(filter_bytes)(int64_t period, int taps);
void HX_ENTRY(pack_filters)(const hx_filter_source *source, struct hx_filter *filters);
void HX_ENTRY(stack)(uint8_t *quads, const uint8_t *const rows[HX_STACKED_ROWS], int64_t length);
void HX_ENTRY(depthwise)(const hx_integer_window *row);
void HX_ENTRY(maximum)(const hx_integer_window *row);
void HX_ENTRY(sum_down)(const hx_byte_rows *rows, int32_t zero_point, float scale, float bias);
void HX_ENTRY(sum_across)(const hx_byte_rows *rows, int32_t zero_point, int32_t factor, int32_t *sums);
void HX_ENTRY(normalize)(const hx_byte_rows *rows, const hx_integer_norm *norm);
void HX_ENTRY(softmax)(const hx_byte_rows *rows, const hx_coding *from, const hx_coding *to, float *scratch);

void HX_ENTRY(copy)(const hx_byte_rows *rows);
void HX_ENTRY(split)(const hx_byte_rows *rows);
void HX_ENTRY(look_up)(const hx_byte_rows *rows, const uint8_t table[256]);
void HX_ENTRY(combine)(const hx_byte_rows *rows, const hx_bilinear *form);
void HX_ENTRY(quantize)(void *stored, const float *reals, int64_t count, const hx_coding *coding);
void HX_ENTRY(dequantize)(float *reals, const void *stored, int64_t count, const hx_coding *coding);

#endif
