/* A prelude is the calls of other methods that must run before each of a method's sequences.
 *
 * Calibrating `decode` on an empty cache gives useless ranges. So sequence n of `decode` starts from the state that
 * `encode` and `prefill` leave after their own sequence n. If those have fewer sequences, they repeat from their first.
 * state_flow.h works out which methods come first. */
#ifndef HX_DATA_PRELUDE_H
#define HX_DATA_PRELUDE_H

#include "base/hash.h"
#include "hexcast/compiler.h"
#include "runtime/evaluator.h"

/* The index of each sequence's first call, followed by the total number of calls. */
typedef HX_LIST(size_t) hx_sequence_starts;

/* Another method, which runs beforehand to fill the state. */
typedef struct hx_state_writer {
    size_t method;
    const hx_graph *graph;
    hx_samples samples;
    hx_sequence_starts starts;
    bool is_prefill; /* it updates the same cache as the method, with more tokens in a call */
} hx_state_writer;

typedef struct hx_prelude {
    hx_arena *arena;                  /* holds everything that the prelude allocates */
    HX_LIST(hx_state_writer) writers; /* in the order in which they run */
    hx_sequence_starts starts;        /* the method's own sequences, which come after the first `opening_count` calls */
    size_t opening_count;             /* the number of first calls that each start on an empty cache */
    int threads;
    hx_run_opaque_fn *run_partition; /* for writers whose graphs have NPU partitions */
    void *user;

    hx_table known_states; /* a cache of the state that each sequence starts from */
    size_t known_bytes;
} hx_prelude;

/* Runs the writers for the sequence that holds this call of the source. Then copies the state that they leave to the
 * graph's variables of the same names. */
hx_status hx_prelude_run(hx_prelude *prelude, size_t call, const hx_graph *graph, void *const *variables,
                         hx_error *error);

/* Copies the prelude into `arena`, so that the caller can replace its writers' graphs. NULL when out of memory. */
hx_prelude *hx_prelude_copy(hx_arena *arena, const hx_prelude *prelude);

#endif
