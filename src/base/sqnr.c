#include "base/sqnr.h"

#include <math.h>

#include "base/number.h"

static inline void add_pair(hx_sqnr *sqnr, double expected, double actual) {
    if (isfinite(expected) && isfinite(actual)) {
        sqnr->signal += expected * expected;
        sqnr->noise += (expected - actual) * (expected - actual);
    } else if (expected != actual && !(isnan(expected) && isnan(actual))) {
        sqnr->noise = INFINITY;
    }
}

void hx_sqnr_add(hx_sqnr *sqnr, hx_dtype dtype, const void *expected, const void *actual, size_t count) {
    hx_sqnr tally = *sqnr;
    if (dtype == HX_F32)
        for (size_t i = 0; i < count; i++) add_pair(&tally, ((const float *)expected)[i], ((const float *)actual)[i]);
    else
        for (size_t i = 0; i < count; i++)
            add_pair(&tally, hx_load_real(dtype, expected, i), hx_load_real(dtype, actual, i));
    *sqnr = tally;
}

double hx_sqnr_db(const hx_sqnr *sqnr) {
    if (sqnr->noise == 0) return HX_EXACT_DB;
    return fmin(fmax(10 * log10(sqnr->signal / sqnr->noise), -HX_EXACT_DB), HX_EXACT_DB);
}
