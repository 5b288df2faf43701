/* Finds how far a method's inputs can go before some value passes its limits, by running made-up inputs on the CPU. */
#ifndef HX_GUARD_RANGE_SEARCH_H
#define HX_GUARD_RANGE_SEARCH_H

#include "data/sample_set.h"
#include "guard/value_limits.h"
#include "ir/module.h"

/* `is_searched` and `guards` have an entry for each input and then each variable. A searched one's guard comes with the
 * widest range to try, and leaves with the one that was found, which always holds the samples.
 * Limits that the samples themselves pass are raised: whether those are right is for verification to say. */
hx_status hx_search_ranges(hx_limited_graph *limited, const hx_sample_set *samples, int threads,
                           const bool *is_searched, hx_guard *guards, hx_error *error);

#endif
