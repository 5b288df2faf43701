/* The calls of other methods that come before each of a method's sequences.
 *
 * A decoder's step means little on an empty cache, or with nothing from the encoder to attend to. So sequence n of
 * `decode` starts from the state that `encode` and `prefill` leave after their own sequence n. A method with fewer
 * sequences starts again from its first. state_flow.h works out which methods come first. */
#ifndef HX_DATA_PRELUDE_H
#define HX_DATA_PRELUDE_H

#include "base/hash.h"
#include "hexcast/compiler.h"
#include "runtime/evaluator.h"

/* Where each sequence of a source begins, and then the number of calls. */
typedef HX_LIST(size_t) hx_sequence_starts;

/* A method that runs first. */
typedef struct hx_state_writer {
    size_t method;
    const hx_graph *graph;
    hx_samples samples;
    hx_sequence_starts starts;
    bool is_prefill; /* it does the work of the method itself, on more positions at a time */
} hx_state_writer;

typedef struct hx_prelude {
    hx_arena *arena;                  /* holds all of this */
    HX_LIST(hx_state_writer) writers; /* in the order in which they run */
    hx_sequence_starts starts;        /* the method's own sequences, after the openings */
    size_t opening_count;             /* the source's first calls, each a sequence that has no prefill before it */
    int threads;
    hx_run_opaque_fn *run_partition; /* for writers whose graphs have NPU partitions */
    void *user;

    hx_table known_states; /* what earlier runs left, since samples are replayed many times */
    size_t known_bytes;
} hx_prelude;

/* Runs the writers for the sequence that holds this call of the source. Then copies the state that they leave to the
 * graph's variables of the same names. */
hx_status hx_prelude_run(hx_prelude *prelude, size_t call, const hx_graph *graph, void *const *variables,
                         hx_error *error);

/* A copy, in `arena`, whose writers' graphs may be replaced by other forms of them. NULL when out of memory. */
hx_prelude *hx_prelude_copy(hx_arena *arena, const hx_prelude *prelude);

#endif
