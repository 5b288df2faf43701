/* What each value of a placed graph may hold, if float16 and the encodings are to carry it. */
#ifndef HX_GUARD_VALUE_LIMITS_H
#define HX_GUARD_VALUE_LIMITS_H

#include "base/span.h"
#include "ir/graph.h"

/* A number at or below this is a mask's sentinel. */
#define HX_MASK_SENTINEL (-1e4)

typedef struct hx_value_limits {
    hx_span half;      /* beyond this, float16 overflows or loses the digits that a reader needs */
    hx_span encoded;   /* beyond this, quantizing clips it */
    double least_peak; /* if its peak is below this and not zero, a quotient, root or logarithm of it is wrong */
    double least_each; /* the same for each of its numbers, zero included, if no `where` may drop the result */
    bool is_narrow;    /* it is held in float16, or is quantized next */
    bool shows_nan;    /* a NaN here would leave the NPU, or become a number */

    /* How it is used, by its readers and theirs. */
    bool reaches_narrow;
    bool reaches_real, reaches_index; /* for an integer: it becomes a float; it looks something up */
    bool ignores_low;                 /* all very negative numbers give the same results, as before a softmax */
    bool is_quantized_soon;           /* with only movement, or arithmetic with constants, on the way */
    hx_span encoding;                 /* the range of that encoding, if only movement is on the way; else empty */
} hx_value_limits;

typedef struct hx_limited_graph {
    hx_graph *graph;         /* with its NPU partitions written out, so that the CPU can run it. The caller's */
    hx_value_limits *values; /* by value id */
} hx_limited_graph;

hx_status hx_find_value_limits(const hx_graph *placed, hx_arena *arena, hx_limited_graph *out, hx_error *error);

static inline bool hx_has_limits(const hx_value_limits *limits) {
    return limits->shows_nan || limits->least_peak > 0 || isfinite(limits->half.highest) ||
           isfinite(limits->encoded.highest);
}

#endif
