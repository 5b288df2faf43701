/* Chooses equalization factors for the sake of the weights that read a tensor. */
#ifndef HX_QUANTIZE_LEVEL_COLUMNS_H
#define HX_QUANTIZE_LEVEL_COLUMNS_H

#include "quantize/quantizer.h"

/* Adjusts the factors of the layers' input channels, so that rounding the layers' weights causes less noise. The
 * largest factor becomes 1. The layers are ungrouped, and calibration has observed their inputs. False when out of
 * memory. */
bool hx_level_columns(const hx_quantizer *q, const hx_node *const *layers, size_t count, float *factors);

#endif
