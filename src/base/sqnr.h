/* Signal to quantization noise ratio, gathered over any number of tensors. Zero is an empty tally. */
#ifndef HX_BASE_SQNR_H
#define HX_BASE_SQNR_H

#include <math.h>

#include "base/number.h"

#define HX_EXACT_DB 999.0

typedef struct hx_sqnr {
    double signal, noise; /* sums of squares */
} hx_sqnr;

/* Values that are not finite must match exactly, and then count for nothing. */
void hx_sqnr_add(hx_sqnr *sqnr, hx_dtype dtype, const void *expected, const void *actual, size_t count);
/* From -HX_EXACT_DB, for a mismatch that is not finite or where zeros were expected, to HX_EXACT_DB. */
double hx_sqnr_db(const hx_sqnr *sqnr);

/* HTP writes float16's largest number where the reference has an infinity. */
static inline bool hx_stands_for_infinity(double expected, double actual) {
    return isinf(expected) && copysign(1, expected) * actual >= HX_F16_MAX;
}

#endif
