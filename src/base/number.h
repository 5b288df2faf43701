/* Element types: their kinds, and conversion of single elements and of arrays. */
#ifndef HX_BASE_NUMBER_H
#define HX_BASE_NUMBER_H

#include "hexcast/base.h"

#define HX_DTYPE_COUNT 11
#define HX_F16_MAX 65504.0f

#define HX_MIN(a, b) ((a) < (b) ? (a) : (b))
#define HX_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline bool hx_dtype_is_float(hx_dtype dtype) { return dtype <= HX_F64; }
static inline size_t hx_round_up(size_t size, size_t multiple) { return (size + multiple - 1) / multiple * multiple; }
static inline int64_t hx_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Narrowing rounds to nearest even, and overflows to infinity. */
uint16_t hx_f32_to_f16(float value);
float hx_f16_to_f32(uint16_t bits);
float hx_bf16_to_f32(uint16_t bits);

/* Load or store element `index` of an array, converting as PyTorch does: floats truncate to integers, integers wrap,
 * and anything but zero is true. NaN and floats beyond int64 become INT64_MIN. */
double hx_load_real(hx_dtype dtype, const void *data, size_t index);
int64_t hx_load_int(hx_dtype dtype, const void *data, size_t index);
void hx_store_real(hx_dtype dtype, void *data, size_t index, double value);
void hx_store_int(hx_dtype dtype, void *data, size_t index, int64_t value);
void hx_convert(hx_dtype to, void *out, hx_dtype from, const void *in, size_t count);

#endif
