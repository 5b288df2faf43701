/* Finds the range that each value of a placed graph must stay in, for float16 and the quantized encodings to hold
 * it. */
#ifndef HX_GUARD_VALUE_LIMITS_H
#define HX_GUARD_VALUE_LIMITS_H

#include "base/span.h"
#include "ir/graph.h"

/* A number at or below this is taken for a mask value, which stands for minus infinity. */
#define HX_MASK_THRESHOLD (-1e4)

typedef struct hx_value_limits {
    hx_span half;      /* outside this range, float16 overflows or loses digits that a reader needs */
    hx_span encoded;   /* outside this range, quantizing clips the value */
    double least_peak; /* a nonzero peak below this makes dividing by the value, or its root or log, go wrong */
    /* The least magnitude that every single element must have; 0 if a `where` may discard bad results. */
    double least_each;
    bool is_narrow; /* the value is held in float16, or the next node quantizes it */
    bool shows_nan; /* a NaN in the value would reach an NPU output, or be turned into an ordinary number */

    /* How the value is used, directly or through later nodes. */
    bool reaches_narrow;
    bool reaches_real, reaches_index; /* for an integer: it is converted to a float; it is used as an index */
    bool ignores_low;                 /* all very negative numbers have the same effect, as in a softmax's input */
    bool is_quantized_soon; /* only data movement, or arithmetic with constants, comes before it is quantized */
    hx_span encoding; /* the range of the encoding that it then gets, if only data movement comes first; else empty */
} hx_value_limits;

typedef struct hx_limited_graph {
    hx_graph *graph;         /* a copy with the NPU partitions inlined, for the CPU to run; the caller destroys it */
    hx_value_limits *values; /* indexed by the ids of that copy's values */
} hx_limited_graph;

hx_status hx_find_value_limits(const hx_graph *placed, hx_arena *arena, hx_limited_graph *out, hx_error *error);

static inline bool hx_has_limits(const hx_value_limits *limits) {
    return limits->shows_nan || limits->least_peak > 0 || isfinite(limits->half.highest) ||
           isfinite(limits->encoded.highest);
}

#endif
