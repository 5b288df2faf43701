/* A cache is state into which each run scatters a few positions, as a decoder does its keys and values. */
#ifndef HX_IR_CACHE_H
#define HX_IR_CACHE_H

#include "ir/graph.h"

/* The scatter whose operand is the variable and whose result is its update, casts aside. NULL if it is no cache. */
const hx_node *hx_cache_write(const hx_variable *variable);
/* The same for the first cache of a graph. */
const hx_node *hx_first_cache_write(const hx_graph *graph);

/* True for a scatter into state, even into a view or a cast of it. */
bool hx_scatters_into_state(const hx_node *node);
/* True for the result of such a scatter, and for what is moved or cast from it. */
bool hx_shows_cache(const hx_value *value);

#endif
