/* Recognizes caches. A cache is state in which each run overwrites a few positions, like a decoder's KV cache. */
#ifndef HX_IR_CACHE_H
#define HX_IR_CACHE_H

#include "ir/graph.h"

/* If the variable is a cache, returns the scatter that updates it, ignoring casts around that scatter. Otherwise
 * NULL. */
const hx_node *hx_cache_write(const hx_variable *variable);
/* The scatter that updates the graph's first cache, or NULL. */
const hx_node *hx_first_cache_write(const hx_graph *graph);

/* True for a quantized scatter that only copies stored integers, because all its tensors have one encoding. */
bool hx_writes_stored_rows(const hx_node *node);
/* True for a scatter into state, even into a view or a cast of it. */
bool hx_scatters_into_state(const hx_node *node);
/* True for the result of a scatter into state, and for any view or cast of that result. */
bool hx_shows_cache(const hx_value *value);

#endif
