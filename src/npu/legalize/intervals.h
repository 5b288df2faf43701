/* Interval arithmetic, which proves bounds on a graph's values for any input. Arrays are indexed by value id. */
#ifndef HX_NPU_LEGALIZE_INTERVALS_H
#define HX_NPU_LEGALIZE_INTERVALS_H

#include <math.h>

#include "ir/graph.h"

typedef struct hx_interval {
    double lowest, highest;
    bool may_wrap; /* the producer may overflow its integer dtype, so the bounds are that dtype's limits */
    bool is_whole; /* the value is an integer, or a float that holds only whole numbers, such as an index or a count */
} hx_interval;

/* Bounds constants by their contents, and inputs and variables by their dtypes. */
void hx_bound_leaves(const hx_graph *graph, hx_interval *intervals);
/* Bounds every computed value, from the bounds of the inputs, variables and constants. The caller may tighten those. */
void hx_bound_nodes(const hx_graph *graph, hx_interval *intervals);
/* Allocates an array, and runs hx_bound_leaves and hx_bound_nodes on it. NULL when out of memory. */
hx_interval *hx_prove_intervals(hx_arena *arena, const hx_graph *graph);

hx_interval hx_dtype_interval(hx_dtype dtype);
static inline double hx_interval_peak(hx_interval interval) { return fmax(-interval.lowest, interval.highest); }

#endif
