/* Finds how large a method's inputs can be before some value exceeds its limits, by running synthetic inputs on the
 * CPU. */
#ifndef HX_GUARD_RANGE_SEARCH_H
#define HX_GUARD_RANGE_SEARCH_H

#include "data/sample_set.h"
#include "guard/value_limits.h"
#include "ir/module.h"

/* `is_searched` and `guards` have an entry for each input, followed by one for each variable. On entry, a searched
 * tensor's guard holds the widest range to try. On return it holds the range that was found, which always includes the
 * samples. If the samples themselves exceed a limit, that limit is raised: verification checks their results. */
hx_status hx_search_ranges(hx_limited_graph *limited, const hx_sample_set *samples, int threads,
                           const bool *is_searched, hx_guard *guards, hx_error *error);

#endif
