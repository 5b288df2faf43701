/* The part of a method with a cache that the runtime does around the NPU. Before a run it checks positions, since HTP
 * reports no index out of range. Afterwards it puts the new rows in place, so that they are all the NPU returns. */
#ifndef HX_PARTITION_CACHES_H
#define HX_PARTITION_CACHES_H

#include "partition/placement.h"

/* Adds the nodes for that, which no later pass may merge with others. Replaces *graph. */
hx_status hx_separate_cache_upkeep(hx_graph **graph, hx_error *error);
/* Gives those nodes their fate. */
void hx_place_cache_upkeep(hx_placement *placement);

#endif
