/* Which nodes may compute on int32 in place of their own integer dtype.
 *
 * That is proven from assumed ranges of the inputs and state. The program's guards then hold each run to the widest
 * ranges for which the proof still stands. */
#ifndef HX_NPU_LEGALIZE_NARROWING_H
#define HX_NPU_LEGALIZE_NARROWING_H

#include "npu/legalize/intervals.h"
#include "npu/legalize/steps.h"

static inline bool hx_is_integer(const hx_value *value) {
    return !hx_dtype_is_float(hx_real_dtype(&value->type)) && value->type.dtype != HX_BOOL;
}

static inline bool hx_fits_int32(hx_interval interval) {
    return interval.lowest >= INT32_MIN && interval.highest <= INT32_MAX;
}

/* Whether the node takes its operands in their own dtypes, whatever their bounds. */
bool hx_keeps_dtypes(const hx_node *node);
/* Whether int32 gives the node the results that its own dtypes would. */
bool hx_can_narrow(const hx_node *node, const hx_interval *intervals);
/* Whether HTP would get the node wrong even on int32: it saturates where PyTorch wraps, and it sums and ranks integers
 * as float32. */
bool hx_needs_int64(const hx_node *node, const hx_interval *intervals);

/* Bounds every value, taking integer inputs and variables to stay near what the samples and their initial contents
 * show, on either side of zero. Without samples, an input has its dtype's limits. */
hx_status hx_assume_integers(const hx_graph *graph, const hx_sample_set *samples, hx_interval *intervals,
                             hx_error *error);
/* Widens each assumption as far as the nodes that `assumed` narrows still can be, and writes it to its guard. */
hx_status hx_guard_integers(const hx_graph *graph, const hx_interval *assumed, hx_guard *guards, hx_error *error);

#endif
