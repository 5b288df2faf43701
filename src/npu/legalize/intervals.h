/* Interval arithmetic: proven bounds on a graph's values. Arrays are indexed by value id. */
#ifndef HX_NPU_LEGALIZE_INTERVALS_H
#define HX_NPU_LEGALIZE_INTERVALS_H

#include <math.h>

#include "ir/graph.h"

typedef struct hx_interval {
    double lowest, highest;
    bool may_wrap; /* the op that makes it may overflow its integer dtype, whose limits the bounds then are */
    bool is_whole; /* it is an integer, or a float that can hold only whole numbers, such as an index or a count */
} hx_interval;

/* Bounds constants by their contents, and inputs and variables by their dtypes. */
void hx_bound_leaves(const hx_graph *graph, hx_interval *intervals);
/* Bounds every computed value from those of the leaves, which the caller may have tightened. */
void hx_bound_nodes(const hx_graph *graph, hx_interval *intervals);
/* Both steps, into new memory. NULL when out of memory. */
hx_interval *hx_prove_intervals(hx_arena *arena, const hx_graph *graph);

hx_interval hx_dtype_interval(hx_dtype dtype);
static inline double hx_interval_peak(hx_interval interval) { return fmax(-interval.lowest, interval.highest); }

#endif
