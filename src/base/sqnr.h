/* Signal to quantization noise ratio, summed over any number of tensors. Start from a zeroed hx_sqnr. */
#ifndef HX_BASE_SQNR_H
#define HX_BASE_SQNR_H

#include <math.h>

#include "base/number.h"

#define HX_EXACT_DB 999.0

typedef struct hx_sqnr {
    double signal, noise; /* sums of squares */
} hx_sqnr;

/* A matching infinity or NaN is ignored. Any other infinity or NaN makes the noise infinite. */
void hx_sqnr_add(hx_sqnr *sqnr, hx_dtype dtype, const void *expected, const void *actual, size_t count);
/* The ratio in dB: HX_EXACT_DB if there is no noise, and -HX_EXACT_DB for infinite noise or for noise with no
 * signal. */
double hx_sqnr_db(const hx_sqnr *sqnr);

/* True if `actual` is HTP's version of an expected infinity: HTP saturates to float16's largest number instead. */
static inline bool hx_stands_for_infinity(double expected, double actual) {
    return isinf(expected) && copysign(1, expected) * actual >= HX_F16_MAX;
}

#endif
