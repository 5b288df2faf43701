/* The arithmetic of quantizing and dequantizing, which the rules for PyTorch's, torchao's and ONNX's ops share. A
 * "grid" is the set of numbers (level - zero point) * scale, for the integer levels from `lowest` to `highest`. */
#ifndef HX_IMPORT_ATEN_QUANTIZED_GRID_H
#define HX_IMPORT_ATEN_QUANTIZED_GRID_H

#include "import/core/rule.h"

typedef struct hx_grid {
    hx_value *scale, *zero_point; /* float32, in any shape: one number for each block, row-major, or one for all */
    int64_t lowest, highest;
    hx_shape block; /* the elements that share a scale. The last block along an axis may be cut short */
    bool divides;   /* quantizing divides by the scale, as in ONNX. PyTorch multiplies by its reciprocal */
} hx_grid;

/* The block of a grid that has one scale for each index of `axis`, or one for all of x if `axis` is -1. */
hx_shape hx_block_across(const hx_value *x, int axis);
/* x's levels, held in float32. */
hx_value *hx_quantize_on(hx_builder *b, hx_value *x, const hx_grid *grid);
/* The numbers that the levels stand for. A constant is folded to floats, and its encoding is noted for the quantizer.
 * Levels that were just quantized on this grid give a CAST to the encoding and back, if the IR has that encoding. */
hx_value *hx_dequantize_on(hx_builder *b, hx_value *levels, const hx_grid *grid);
/* Sets the grid's scale and zero point so that it covers 0 and all of each block of x, as dynamic quantization does.
 * They get x's rank. No scale is under `smallest`. */
typedef enum hx_grid_fit { HX_FIT_RANGE, HX_FIT_SYMMETRIC, HX_FIT_BOTH_ENDS } hx_grid_fit;
void hx_fit_grid(hx_builder *b, hx_value *x, hx_grid_fit fit, double smallest, hx_grid *grid);

#endif
