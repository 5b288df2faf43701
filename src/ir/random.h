/* The state from which RANDOM nodes draw. It is a variable that a graph only reads, so two graphs that are given the
 * same state draw the same numbers. Whoever runs the graph moves the state on. Callers do not see the variable. */
#ifndef HX_IR_RANDOM_H
#define HX_IR_RANDOM_H

#include <string.h>

#include "ir/graph.h"

#define HX_RANDOM_STATE_NAME "<random>"

/* The variable's contents, as int64 [2]. */
typedef struct hx_random_state {
    uint64_t seed, call;
} hx_random_state;

static inline bool hx_is_random_state(const hx_value *value) {
    return value->role == HX_STATE && hx_bytes(value) == sizeof(hx_random_state) &&
           strcmp(value->name, HX_RANDOM_STATE_NAME) == 0;
}

static inline bool hx_draws_random_numbers(const hx_graph *graph) {
    for (size_t i = 0; i < graph->variable_count; i++)
        if (hx_is_random_state(graph->variables[i].value)) return true;
    return false;
}

#endif
