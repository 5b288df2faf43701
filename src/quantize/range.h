/* Ranges of real numbers, the encodings that cover them, and the choice of a range from a histogram. */
#ifndef HX_QUANTIZE_RANGE_H
#define HX_QUANTIZE_RANGE_H

#include <math.h>

#include "base/number.h"
#include "hexcast/compiler.h"
#include "ir/type.h"

typedef struct hx_range {
    float lowest, highest;
} hx_range;

#define HX_EMPTY_RANGE ((hx_range){INFINITY, -INFINITY})
#define HX_WHOLE_RANGE ((hx_range){-INFINITY, INFINITY})

static inline float hx_clip(float number, hx_range range) {
    float raised = number < range.lowest ? range.lowest : number;
    return raised > range.highest ? range.highest : raised;
}
static inline hx_range hx_range_clip(hx_range range, hx_range limits) {
    return (hx_range){hx_clip(range.lowest, limits), hx_clip(range.highest, limits)};
}
static inline hx_range hx_range_union(hx_range a, hx_range b) {
    return (hx_range){HX_MIN(a.lowest, b.lowest), HX_MAX(a.highest, b.highest)};
}
static inline hx_range hx_range_with_zero(hx_range range) { return hx_range_union(range, (hx_range){0, 0}); }
static inline bool hx_range_contains(hx_range outer, hx_range inner) {
    return outer.lowest <= inner.lowest && inner.highest <= outer.highest;
}
static inline float hx_range_peak(hx_range range) { return HX_MAX(-range.lowest, range.highest); }
/* The length of the range after it is extended to include zero. */
static inline float hx_range_span(hx_range range) { return HX_MAX(range.highest, 0) - HX_MIN(range.lowest, 0); }
/* Whether the range seems to include a mask value: an infinity, a magnitude of 1e9 or more, or a number at or below
 * -10000 that dwarfs the positive ones. */
static inline bool hx_holds_mask(hx_range range) {
    return hx_range_peak(range) >= 1e9f || (range.lowest <= -1e4f && range.highest < range.lowest / -50);
}
/* The least and the greatest of the numbers, ignoring NaN. */
hx_range hx_range_of(const float *numbers, size_t count);

/* An unsigned per-tensor encoding. */
typedef struct hx_affine {
    float scale;
    int32_t zero_point;
} hx_affine;

/* An encoding that covers the range, and represents zero exactly. Its scale is always a positive, normal float. */
hx_affine hx_affine_for(hx_range range, int bits, bool symmetric);
/* The numbers that a per-tensor encoding can hold. */
hx_range hx_encoded_range(const hx_quant *quant);

#define HX_HISTOGRAM_BINS 2048

/* `range` must include zero and have a length, and `weights` start at zero. Numbers outside the range go in the end
 * bins. */
typedef struct hx_histogram {
    hx_range range;
    double clipping_cost; /* the cost of a squared clipping error, relative to a squared rounding error */
    double weights[HX_HISTOGRAM_BINS];
} hx_histogram;

/* Counts each number `weight` times. Zeros are left out, since every encoding gets them right. */
void hx_histogram_add(hx_histogram *histogram, const float *numbers, size_t count, double weight);
/* The part of the histogram's range that 8 bits should cover. */
hx_range hx_histogram_choose(const hx_histogram *histogram, hx_range_method method);

#endif
