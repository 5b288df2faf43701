/* Gives a weight that came quantized its integers and scales back.
 *
 * The importer folds such a weight to floats, so that every pass can transpose, slice and scale it like any other. Its
 * numbers are then still multiples of a scale in each row or block, whatever arithmetic the model made them by. That
 * scale is their greatest common divisor. */
#ifndef HX_QUANTIZE_ADOPT_GRID_H
#define HX_QUANTIZE_ADOPT_GRID_H

#include <math.h>

#include "ir/builder.h"

/* Whether number is level * scale. A batch norm that was folded into a weight may have moved its last few bits. */
static inline bool hx_is_on_level(float number, float level, float scale) {
    return fabsf(level * scale - number) <= 0x1p-20f * fabsf(number);
}

/* The forms that a back end takes, besides 8 bits with a scale for each row. */
enum hx_grid_forms {
    HX_4_BIT_GRIDS = 1,
    HX_STEPPED_BLOCKS = 2, /* 4 bits, with block scales that are 1 to 16 times a scale for each row */
    HX_ANY_BLOCKS = 4,
    HX_SHARED_ZERO_POINT = 8, /* one for all the rows */
    HX_NO_8_BIT_GRIDS = 16
};

bool hx_has_4_bit_form(const hx_node *layer);
unsigned hx_grids_for(const hx_node *layer, bool is_for_npu);

/* The weight as a quantized constant in the smallest of these forms, or NULL if it lies on no such grid. With
 * `out_offsets`, its blocks may have zero points: that then gets a float [rows, blocks] to add to each block's numbers,
 * or NULL if none is needed. */
hx_value *hx_store_on_grid(hx_builder *b, const hx_value *weight, unsigned forms, hx_value **out_offsets);

#endif
