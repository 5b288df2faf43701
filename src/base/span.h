/* The least and greatest of an array of numbers. */
#ifndef HX_BASE_SPAN_H
#define HX_BASE_SPAN_H

#include <math.h>

#include "base/number.h"

typedef struct hx_span {
    double lowest, highest; /* ignoring NaN; infinity and minus infinity if there is no other number */
    bool has_nan;
} hx_span;

#define HX_EMPTY_SPAN ((hx_span){INFINITY, -INFINITY, false})

/* Finds the range in one vectorized pass. A slower second pass follows only if the data holds a NaN. */
hx_span hx_span_of(hx_dtype dtype, const void *data, size_t count);

/* The smallest magnitude, ignoring NaN. It needs only one fast pass if all numbers have the same sign. */
double hx_least_magnitude(hx_dtype dtype, const void *data, size_t count);

static inline hx_span hx_span_join(hx_span a, hx_span b) {
    return (hx_span){fmin(a.lowest, b.lowest), fmax(a.highest, b.highest), a.has_nan || b.has_nan};
}

/* The largest magnitude, or 0 for an empty span. */
static inline double hx_span_peak(hx_span span) { return fmax(fmax(-span.lowest, span.highest), 0); }

#endif
