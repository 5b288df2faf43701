/* Decides which nodes may compute in int32 instead of their own integer dtype.
 *
 * That is proven by interval arithmetic, from assumed ranges of the inputs and state. At run time, guards reject any
 * input outside the widest range for which the proof still holds. */
#ifndef HX_NPU_LEGALIZE_NARROWING_H
#define HX_NPU_LEGALIZE_NARROWING_H

#include "npu/legalize/intervals.h"
#include "npu/legalize/steps.h"

static inline bool hx_is_integer(const hx_value *value) {
    return !hx_is_float_or_quantized(value) && value->type.dtype != HX_BOOL;
}

static inline bool hx_fits_int32(hx_interval interval) {
    return interval.lowest >= INT32_MIN && interval.highest <= INT32_MAX;
}

/* Whether the node's operands must keep their dtypes, even if int32 would hold them. */
bool hx_keeps_dtypes(const hx_node *node);
/* Whether computing the node in int32 gives the same results as computing it in its own dtypes. */
bool hx_can_narrow(const hx_node *node, const hx_interval *intervals);
/* Whether the node must run on the CPU, in int64, although its numbers fit int32. HTP saturates where PyTorch's int32
 * wraps around, and it sums and ranks integers as float32, which is exact only up to 2^24. */
bool hx_needs_int64(const hx_node *node, const hx_interval *intervals);

/* Bounds every value. Each integer input or variable is assumed to stay near the largest magnitude in its samples or
 * initial contents, with either sign. If there are no samples, an input may be anything that its dtype holds. */
hx_status hx_assume_integers(const hx_graph *graph, const hx_sample_set *samples, hx_arena *scratch,
                             hx_interval *intervals, hx_error *error);
/* Widens each integer input's and variable's assumed range for as long as every node narrowed to int32 stays right, and
 * writes the result to its guard. */
hx_status hx_guard_integers(const hx_graph *graph, const hx_interval *assumed, hx_arena *scratch, hx_guard *guards,
                            hx_error *error);

#endif
