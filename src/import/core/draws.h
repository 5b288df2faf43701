/* Random numbers for rules. Each call of these functions is a draw of its own, which no pass merges or folds. */
#ifndef HX_IMPORT_CORE_DRAWS_H
#define HX_IMPORT_CORE_DRAWS_H

#include "import/core/rule.h"

/* Uniform in [0, 1), of dtype b->real. */
hx_value *hx_draw_uniform(hx_call *call, hx_shape shape);
/* Exponential with mean 1. It is never 0. */
hx_value *hx_draw_exponential(hx_call *call, hx_shape shape);
/* Normal with mean 0 and deviation 1. */
hx_value *hx_draw_normal(hx_call *call, hx_shape shape);
/* Uniform int64 numbers below 2^bits, for up to 63 bits. */
hx_value *hx_draw_bits(hx_call *call, hx_shape shape, int bits);

#endif
